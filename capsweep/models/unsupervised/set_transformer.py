"""The set transformer of Lee et al. 2019, with one head and members that are partly present.

Shapes: B sets, M members, Q queries, K outputs, F features.
"""

import torch
from torch import Tensor, nn


class Attention(nn.Module):
    """Their attention block: attention, then a feed-forward layer, each residual and normalised."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.feed = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.first_norm = nn.LayerNorm(width)
        self.second_norm = nn.LayerNorm(width)

    def forward(self, queries_BQF: Tensor, members_BMF: Tensor, presences_BM: Tensor) -> Tensor:
        keys_BMF, values_BMF = self.key_value(members_BMF).chunk(2, 2)
        scores_BQM = self.query(queries_BQF) @ keys_BMF.mT * keys_BMF.shape[2] ** -0.5
        weights_BQM = (scores_BQM + (presences_BM[:, None] + 1e-6).log()).softmax(2)
        mixed_BQF = self.first_norm(queries_BQF + weights_BQM @ values_BMF)
        return self.second_norm(mixed_BQF + self.feed(mixed_BQF))


class SetTransformer(nn.Module):
    """Self-attention among the members, then pooling by one learned query for each output."""

    def __init__(self, inputs: int, width: int, layers: int, outputs: int, code: int) -> None:
        super().__init__()
        self.embed = nn.Linear(inputs, width)
        self.layers = nn.ModuleList(Attention(width) for _ in range(layers))
        self.widen = nn.Linear(width, code)
        self.queries_KF = nn.Parameter(torch.randn(outputs, code))
        self.pool = Attention(code)

    def forward(self, members_BMF: Tensor, presences_BM: Tensor) -> Tensor:
        """[B, K, code]."""
        members_BMF = self.embed(members_BMF)
        for layer in self.layers:
            members_BMF = layer(members_BMF, members_BMF, presences_BM)
        return self.pool(self.queries_KF[None], self.widen(members_BMF), presences_BM)
