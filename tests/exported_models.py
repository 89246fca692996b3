"""Users' own models that are awkward to export."""

import torch
from own_models import Plain


class Remembering(Plain):
    """Takes `len` of the batch, and keeps a tensor for its penalty."""

    def forward(self, images):
        self.logits = self[1](images.view(len(images), -1))
        return self.logits

    def penalty(self):
        return 1e-4 * self.logits.square().mean()


class Branching(Plain):
    def forward(self, images):
        return super().forward(images if images.mean() > 0.5 else 1 - images)


class Looping(Plain):
    def forward(self, images):
        return torch.stack([self[1](image.flatten()) for image in images])


class Noisy(Plain):
    def forward(self, images):
        return super().forward(images + torch.rand_like(images))


class Bessel(Plain):
    def forward(self, images):
        return super().forward(torch.special.bessel_j0(images))
