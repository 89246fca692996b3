"""Error and loss on a split."""

import torch
from torch import nn
from torch.nn import functional as F

from capsweep.training.feed import Feed


@torch.no_grad()
def evaluate(net: nn.Module, feed: Feed, batch_size: int) -> tuple[float, float]:
    """The error in percent, and the mean cross-entropy. Counts are summed, not batch means."""
    net.eval()
    totals = torch.zeros(2, dtype=torch.float64, device=feed.team.device)
    for images, labels in feed.in_order(batch_size):
        logits = net(images)
        totals[0] += (logits.argmax(1) != labels).sum()
        totals[1] += F.cross_entropy(logits, labels, reduction="sum")
    wrong, loss = feed.team.sum(totals).tolist()
    return 100 * wrong / len(feed), loss / len(feed)
