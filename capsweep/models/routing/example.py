"""The first example of docs/extending.md, which `capsweep bench` times."""

from torch import Tensor

from capsweep.models import CapsuleLayer, LayerVotes


class Agreement(CapsuleLayer):
    """Parts favour the parents whose mean vote they agree with."""

    sharpness: float = 1.0  # the setting model.sharpness, which can be searched
    balance: float = 0.01

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        _, consensus = votes.mean(votes.uniform)  # [P, D, J, B]
        agreement = votes.agreement(self.sharpness * consensus)  # [P, N, J, B]
        support, poses = votes.mean(votes.softmax_over_parents(agreement))
        self.add_loss(self.balance * (support - support.mean(2, keepdim=True)).square().mean())
        squared_length = poses.square().sum(1, keepdim=True)  # [P, 1, J, B]
        return (squared_length + 1e-8).log(), poses  # the activations' logits, and the poses
