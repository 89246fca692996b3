"""One whole training step: augmentation, loss, gradients and update."""

import torch
from torch import Tensor, nn

from capsweep.data.preprocessing import Preprocessing
from capsweep.data_parallel import WorkerGroup
from capsweep.models.unsupervised.probed import Probed
from capsweep.study.train_settings import TrainSettings
from capsweep.training.decoys import with_decoys
from capsweep.training.loss import Targets, mixed, supervised, unsupervised
from capsweep.training.optimiser import Optimiser
from capsweep.training.own_loss import OwnLoss
from capsweep.training.schedules import Schedule


class Learner:
    """A model with its optimiser.

    A step takes tensors alone and never waits for the device, so a CUDA graph can hold it.
    """

    def __init__(
        self,
        net: nn.Module,
        preprocessing: Preprocessing,
        classes: int,
        batch: int,
        group: WorkerGroup,
        settings: TrainSettings,
        class_weights: Tensor | None = None,
        own_loss: OwnLoss | None = None,
    ) -> None:
        self.net = net
        self.preprocessing = preprocessing
        self.classes = classes
        self.batch = batch
        self.group = group
        self.settings = settings
        self.class_weights = None if class_weights is None else class_weights.to(group.device)
        self.own_loss = own_loss
        self.optimiser = Optimiser(net, settings)

    def step(self, pixels: Tensor, labels: Tensor, draws: Tensor, row: Tensor) -> Tensor:
        """An update from a batch as `Loader.shuffled` gives it. Returns this worker's share of the
        loss, of the negative log-likelihood and, without labels, of the images' KL.

        `row` holds the fields of a `Schedule`.
        """
        schedule = Schedule(*row)
        images = self.preprocessing.augmented(pixels, draws)
        partners = own = None
        if self.settings.mixup:  # every worker has the whole batch, and now takes its share
            images = self.group.share(mixed(images, draws[:, -1]))
            partners = self.group.share(labels.roll(1, 0))
            labels = self.group.share(labels)
            own = self.group.share(draws[:, -1])
        losses: tuple[Tensor, ...]
        if isinstance(self.net, Probed):
            losses = unsupervised(self.net, images, schedule)
        else:
            images = with_decoys(images, self.settings.decoys)
            smoothing = self.settings.label_smoothing
            targets = Targets(labels, partners, own, self.class_weights, smoothing)
            bfloat16 = self.settings.precision == "bfloat16"
            losses = supervised(
                self.net, images, targets, self.classes, schedule, bfloat16, self.own_loss
            )
        shares = torch.stack(losses) * (len(labels) / self.batch)
        self.optimiser.zero_grad()
        shares[0].backward()
        self.group.sum_gradients(self.net)
        self.optimiser.step(schedule.lr)
        return shares.detach()

    def tensors(self) -> list[Tensor]:
        """Every tensor in which runs that share a CUDA graph may differ, even the prior's."""
        state = [*self.net.parameters(), *self.net.buffers(), *self.optimiser.state.values()]
        return state if self.class_weights is None else [*state, self.class_weights]
