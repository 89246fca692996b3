"""An unsupervised model with linear probes on its latents, which make it a classifier."""

import warnings
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from capsweep.models.geometry import ImageShape
from capsweep.models.normalisation import recalibrate
from capsweep.models.unsupervised.base import Unsupervised

MAIN_PROBE = "all"
_MOST_ITERATIONS = 200
_NEVER = -30.0  # the logit of a class that the probe has not seen


class Probe(nn.Module):
    """Multinomial logistic regression on standardised features. Training never changes it."""

    weight: Tensor
    bias: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(classes, features))
        self.register_buffer("bias", torch.zeros(classes))

    def forward(self, latents: Tensor) -> Tensor:
        return nn.functional.linear(latents.detach(), self.weight, self.bias)

    def fit(self, latents: Tensor, labels: Tensor) -> None:
        # scikit-learn takes a second to import, which no classifier's worker should wait for.
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        if not latents.isfinite().all():  # so that the run is seen to have diverged
            self.bias.fill_(torch.nan)
            return
        latents = latents.cpu().double()
        deviation, mean = torch.std_mean(latents, 0, correction=0)
        deviation = deviation.clamp_min(1e-3)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = LogisticRegression(max_iter=_MOST_ITERATIONS, tol=1e-3)
            fitted.fit(((latents - mean) / deviation).float().numpy(), labels.cpu().numpy())
        weight = torch.tensor(fitted.coef_) / deviation
        seen = torch.tensor(fitted.classes_)
        self.weight.zero_()
        self.bias.fill_(_NEVER).index_fill_(0, seen.to(self.bias.device), 0)
        rows = seen[-len(weight) :]  # of two classes, only the second has coefficients
        self.weight[rows] = weight.to(self.weight)
        self.bias[rows] = (torch.tensor(fitted.intercept_) - weight @ mean).to(self.bias)


class Probed(nn.Module):
    """Labels reach the probes alone. Its logits are those of the probe on all the latents."""

    def __init__(self, shape: ImageShape, model: Unsupervised) -> None:
        super().__init__()
        self.model = model
        with torch.no_grad():
            latents = model.eval().latents(torch.zeros(1, shape.channels, *shape.sides))
        self.probes = nn.ModuleDict()
        for name, features in latents.items():
            self.probes[name] = Probe(features.shape[1], shape.classes)
        self.train()

    def forward(self, images: Tensor, probe: str = MAIN_PROBE) -> Tensor:
        return self.probes[probe](self.model.latents(images)[probe])

    def kl(self) -> Tensor:
        """Zero: it has no global latents. Each image's KL is among `model.terms`."""
        return next(self.parameters()).new_zeros(())

    def recalibrate(self, batches: Iterable[Tensor | Sequence[Tensor]]) -> None:
        recalibrate(self, batches)
