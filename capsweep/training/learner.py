"""One whole training step: augmentation, loss, gradients and update."""

import torch
from torch import Tensor, nn

from capsweep.data.transforms import Preprocessing
from capsweep.models.unsupervised.probed import Probed
from capsweep.training.adam import Adam
from capsweep.training.decoys import with_decoys
from capsweep.training.objectives import supervised
from capsweep.training.probing import unsupervised
from capsweep.training.team import Team


class Learner:
    """A step takes tensors alone and never waits for the device, so a CUDA graph can hold it."""

    def __init__(
        self,
        net: nn.Module,
        preprocessing: Preprocessing,
        classes: int,
        batch: int,
        team: Team,
        decoys: float,
    ) -> None:
        self.net, self.preprocessing, self.team = net, preprocessing, team
        self.classes, self.batch, self.decoys = classes, batch, decoys
        self.optimiser = Adam(net.parameters())

    def step(self, pixels: Tensor, labels: Tensor, draws: Tensor, pace: Tensor) -> Tensor:
        """An update from this worker's share of a batch. Returns its share of the loss, of the
        negative log-likelihood and, without labels, of the images' KL.

        `pace` holds the learning rate, β, the run's progress from 0 to 1, and 1/m.
        """
        images = self.preprocessing.augmented(pixels, draws)
        losses: tuple[Tensor, ...]
        if isinstance(self.net, Probed):
            losses = unsupervised(self.net, images, pace)
        else:
            losses = supervised(
                self.net, with_decoys(images, self.decoys), labels, self.classes, pace
            )
        shares = torch.stack(losses) * (len(labels) / self.batch)
        self.optimiser.zero_grad()
        shares[0].backward()
        self.team.sum_gradients(self.net)
        self.optimiser.step(pace[0])
        return shares.detach()

    def tensors(self) -> list[Tensor]:
        """All that tells one run of a shape from another, the prior's concentration included."""
        return [*self.net.parameters(), *self.net.buffers(), *self.optimiser.state.values()]
