"""Finding parts in an image: convolutions, then attention pooling (Kosiorek et al. 2019).

Shapes: B images, M parts, P cells of the last feature map, F features, O outputs of a part.
"""

import math

import torch
from torch import Tensor, nn

from capsweep.models.geometry import ImageShape
from capsweep.models.unsupervised.settings import TemplateSettings

_STRIDE = 4
_OUTPUT_GAIN = 0.25  # slows the poses, which a step of the common learning rate would scatter
_DISTORTION = 0.5  # bounds log-scales and shear: flat poses give gradients that upset Adam


class PartEncoder(nn.Module):
    """Each part attends to a place, and reads its pose and `extras` further outputs there.

    With `settings.hidden` units, a network that sees all the parts' features and relative places
    corrects the outputs, so that parts can share out an image. No network sees an absolute place.
    """

    cells_P2: Tensor

    def __init__(self, shape: ImageShape, settings: TemplateSettings, extras: int) -> None:
        super().__init__()
        parts = settings.parts
        channels = shape.channels
        outputs = 6 + extras
        self.convs = nn.Sequential()
        for depth, width in enumerate(settings.widths):
            kernel = 5 if depth == 0 else 3
            stride = 2 if depth < 2 else 1
            conv = nn.Conv2d(channels, width, kernel, stride, kernel // 2, bias=False)
            nn.init.kaiming_normal_(conv.weight)
            self.convs.extend([conv, nn.ReLU(inplace=True)])
            channels = width
        self.attention = nn.Linear(channels, parts, bias=False)
        self.readout_MFO = nn.Parameter(0.01 * torch.randn(parts, channels, outputs))
        self.bias_MO = nn.Parameter(torch.zeros(parts, outputs))
        self.context = None
        if settings.hidden:
            seen = parts * (channels + 2)
            last = nn.Linear(settings.hidden, parts * outputs, bias=False)
            nn.init.zeros_(last.weight)
            self.context = nn.Sequential(
                nn.BatchNorm1d(seen, eps=1e-3, affine=False),
                nn.Linear(seen, settings.hidden),
                nn.ReLU(),
                last,
            )
        pixels = torch.arange(math.ceil(shape.height / _STRIDE)) * _STRIDE - (shape.height - 1) / 2
        cells_P2 = torch.cartesian_prod(pixels, pixels).flip(1) / (settings.template / 2)
        self.register_buffer("cells_P2", cells_P2, persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Poses [B, M, 2, 3] in the template units of `canvas.py`, and [B, M, extras]."""
        features_BPF = self.convs(channels_last(images)).permute(0, 2, 3, 1).flatten(1, 2)
        power_B11 = features_BPF.square().mean((1, 2), keepdim=True)
        features_BPF = features_BPF * (power_B11 + 1e-3).rsqrt()
        # Black gives no features, so this draws attention to ink from the first step.
        salience_BP1 = (features_BPF.mean(2, keepdim=True) + 1e-2).log()
        weights_BMP = (self.attention(features_BPF) + salience_BP1).mT.softmax(2)
        pooled_BMF = weights_BMP @ features_BPF
        places_BM2 = weights_BMP @ self.cells_P2
        outputs_BMO = torch.einsum("bmf,mfo->bmo", pooled_BMF, self.readout_MFO)
        if self.context is not None:
            relative_BM2 = places_BM2 - places_BM2.mean(1, keepdim=True)
            seen = torch.cat([pooled_BMF, relative_BM2], 2).flatten(1)
            outputs_BMO = outputs_BMO + self.context(seen).view_as(outputs_BMO)
        outputs_BMO = outputs_BMO * _OUTPUT_GAIN + self.bias_MO
        return _poses(outputs_BMO[..., :6], places_BM2), outputs_BMO[..., 6:]


def channels_last(images: Tensor) -> Tensor:
    """The layout in which convolutions are fastest. `contiguous` ignores it for one channel."""
    return torch.empty_like(images, memory_format=torch.channels_last).copy_(images)


def _poses(numbers_BM6: Tensor, places_BM2: Tensor) -> Tensor:
    """Rotation times shear times scale, shifted from each place."""
    turn, shear, wide, tall, x, y = numbers_BM6.permute(2, 0, 1).contiguous()
    shear = _DISTORTION * shear.tanh()
    wide = (_DISTORTION * wide.tanh()).exp()
    tall = (_DISTORTION * tall.tanh()).exp()
    cos, sin = turn.cos(), turn.sin()
    top = [cos * wide, (cos * shear - sin) * tall, x + places_BM2[..., 0]]
    bottom = [sin * wide, (sin * shear + cos) * tall, y + places_BM2[..., 1]]
    return torch.stack([*top, *bottom], 2).unflatten(2, (2, 3))
