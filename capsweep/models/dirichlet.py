"""The Dirichlet posterior over one layer's part-parent connections.

Shapes: P parent positions, K window offsets (kernel²), I part types, J parent types.
"""

import math

import torch
from torch import Tensor, nn

from capsweep.models.geometry import Window


class DirichletConnections(nn.Module):
    """One Dirichlet for each part, over every parent whose window holds that part.

    De Sousa Ribeiro et al. 2020, Equations 9 to 11. Parts at the edge have fewer parents,
    and those that no window reaches have no distribution and add nothing to the KL.
    """

    owner_PK: Tensor  # the position, among those that vote, that each window entry reads

    def __init__(
        self, size: int, window: Window, parts: int, parents: int, prior: float, initial: float
    ) -> None:
        super().__init__()
        grid = torch.arange(size * size).view(size, size)
        for axis in (0, 1):
            grid = grid.unfold(axis, window.kernel, window.stride)
        voting, owner_PK = grid.reshape(-1, window.kernel**2).unique(return_inverse=True)
        self.register_buffer("owner_PK", owner_PK, persistent=False)
        self.voting_positions = len(voting)
        self.prior = prior
        self.log_concentration = nn.Parameter(
            torch.full((*owner_PK.shape, parts, parents), math.log(initial))
        )

    def forward(self) -> Tensor:
        """z [P, K, I, J]: a sample with pathwise gradients in training, else the mean."""
        log_PKIJ = self._log_gamma_sample() if self.training else self.log_concentration
        largest_PKI = self._per_part(log_PKIJ.detach().amax(-1), "amax")[self.owner_PK]
        gamma_PKIJ = (log_PKIJ - largest_PKI[..., None]).exp()
        total = self._per_part(gamma_PKIJ.sum(-1)).index_select(0, self.owner_PK.flatten())
        return gamma_PKIJ / total.view_as(largest_PKI)[..., None]

    def kl(self) -> Tensor:
        """KL(posterior ‖ prior) in nats, summed over parts. Its terms cancel, hence float64."""
        alpha_PKIJ = self.log_concentration.double().exp()
        total = self._per_part(alpha_PKIJ.sum(-1))
        prior_total = self._per_part(torch.full_like(alpha_PKIJ, self.prior).sum(-1))
        of_parts = total.lgamma() - prior_total.lgamma() - (total - prior_total) * total.digamma()
        of_connections = (
            math.lgamma(self.prior)
            - alpha_PKIJ.lgamma()
            + (alpha_PKIJ - self.prior) * alpha_PKIJ.digamma()
        )
        return (of_parts.sum() + of_connections.sum()).to(self.log_concentration.dtype)

    def _log_gamma_sample(self) -> Tensor:
        """log Gamma(α) as log Gamma(α + 1) + log(U)/α, which cannot underflow for small α."""
        alpha = self.log_concentration.exp()
        boosted = torch.distributions.Gamma(alpha + 1, 1.0, validate_args=False).rsample()
        return boosted.log() + torch.log1p(-torch.rand_like(alpha)) / alpha

    def _per_part(self, values_PKI: Tensor, reduce: str = "sum") -> Tensor:
        """Reduce over each part's parent positions, to [voting positions, I]."""
        values = values_PKI.flatten(0, 1)
        owners = self.owner_PK.view(-1, 1).expand_as(values)
        result = values.new_zeros(self.voting_positions, values.shape[1])
        if reduce == "sum":
            return result.scatter_add(0, owners, values)
        return result.scatter_reduce(0, owners, values, reduce, include_self=False)
