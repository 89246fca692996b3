"""A trained model with its preprocessing and class names."""

import torch
from torch import Tensor, nn

from capsweep.data.transforms import prepare
from capsweep.training.checkpoint import Checkpoint
from capsweep.training.run import build_net


class Classifier(nn.Module):
    """Takes NCHW images in [0, 1], resizes them as in training, and returns logits."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.classes = checkpoint.classes
        self.channels = checkpoint.channels
        self.size = checkpoint.config.data.size
        with torch.random.fork_rng([]):
            self.net = build_net(checkpoint.config, self.channels, len(self.classes))
        self.net.load_state_dict(checkpoint.weights)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] != self.channels:
            raise ValueError(
                f"this model takes [batch, {self.channels}, height, width] images, "
                f"not {list(images.shape)}"
            )
        return self.net(prepare(images, self.size).to(next(self.parameters()).dtype))
