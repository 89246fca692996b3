"""A trained model with its preprocessing and class names."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from capsweep.data.crops import for_prediction
from capsweep.data.fitting import keeps_its_size
from capsweep.data.preprocessing import Preprocessing, fitted_batch
from capsweep.data.scale import Scale
from capsweep.data.sizes import as_shape, as_size, scaled_to_fit
from capsweep.errors import InputError
from capsweep.evaluation.inference import agrees, can_sample, known_answer, over_crops
from capsweep.models.capsnet import CapsNet, Capsules
from capsweep.models.pretrained import without_pretrained_weights
from capsweep.records.checkpoint import Checkpoint, CheckpointError
from capsweep.records.folder import StudyFolder, read_checkpoint
from capsweep.study.configs import build_net, files_edited_since, is_same_source
from capsweep.trust import stored_code


class Classifier(nn.Module):
    """Takes NCHW images in [0, 1], prepares them as in evaluation, and returns logits."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.classes, self.channels = checkpoint.classes, checkpoint.channels
        self.config, self.size = checkpoint.config, checkpoint.config.data.size
        self.preprocessing = Preprocessing.of(checkpoint.config.data, self.channels)
        self.cropping = for_prediction(checkpoint.config.data, self.channels)
        self.stored_side = checkpoint.stored_side or self.config.data.resize or self.size
        # A model that was stored with no `decoding` takes each file on its kind's usual scale.
        decoding = checkpoint.decoding
        self.scale = Scale.of_a_set(decoding.get("scale", {}), bool(self.config.data.named))
        self.picture_side = self.config.data.stored_side if decoding else self.stored_side
        if self.config.data.filter:  # the decoder has another
            self.picture_side = self.stored_side
        if self.config.data.named:  # its images kept their proportions, whatever data.size was
            stored = as_shape(self.stored_side)
            self.picture_side = scaled_to_fit(stored, as_shape(self.picture_side))
        self._takes_canvases = decoding.get("canvas", True)
        with torch.random.fork_rng([]), without_pretrained_weights():
            self.net = build_net(checkpoint.config, self.channels, len(self.classes))
        try:
            self.net.load_state_dict(checkpoint.weights)
        except RuntimeError:
            name = checkpoint.config.model["name"]
            raise CheckpointError(f"its weights do not fit the model {name} as it is now") from None
        self.eval()
        self._check_for_edits(checkpoint)

    def _check_for_edits(self, checkpoint: Checkpoint) -> None:
        """A user's model has stored its logits for a fixed input. One without cannot be checked."""
        name = self.config.model["name"]
        edited = files_edited_since(checkpoint.read, self.config)
        if not is_same_source(checkpoint.source, self.config):
            changed = f"the source of {name} has changed since it was trained"
            way_on = " MLflow's copy of the model has the source as it was"
        elif edited:
            changed = f"{edited[0]}, which {name} reads, has changed since it was trained"
            way_on = ""
        else:
            return
        if checkpoint.known_answer is None:
            warnings.warn(f"{changed}, so its predictions may be wrong.{way_on}", stacklevel=1)
        elif not agrees(known_answer(self.net, self.channels, self.size), checkpoint.known_answer):
            raise CheckpointError(
                f"{changed}, and it gives other logits. Restore it, or run the study again.{way_on}"
            )

    @classmethod
    def from_file(cls, file: Path) -> "Classifier":
        try:
            return cls(Checkpoint.from_bytes(file.read_bytes()))
        except OSError as error:
            raise InputError(f"cannot read {error.filename or file}: {error.strerror}") from None
        except CheckpointError as error:
            raise InputError(f"cannot load {file}: {error}") from None

    @property
    def canvas_side(self) -> int | list[int] | None:
        """Images of this size are taken to be cropped or placed already, as affNIST's are."""
        data = self.config.data
        stored = as_shape(self.stored_side)
        resized = self.preprocessing.resized_shape(stored, data.resized_shape)
        framing = data.shape not in (resized, stored)
        return data.size if framing and self._takes_canvases else None

    def needs_fitting(self, image: Sequence[int]) -> bool:
        """Whether images of this height and width have other proportions than those in training."""
        if as_size(image) == self.canvas_side:
            return False
        return not keeps_its_size(image, as_shape(self.picture_side), self.config.data.fit)

    @property
    def white(self) -> float:
        """The value in the training images that became 1: divide raw values like them by it."""
        return self.scale.integer or self.scale.floating or self.scale.uint8 or 255

    def prepare(self, images: Tensor, every_crop: bool = False) -> Tensor:
        """With `every_crop`, a model that has `data.crops` gets them as a second dimension."""
        if not isinstance(images, Tensor):
            raise TypeError(f"this model takes a torch tensor, not {type(images).__name__}")
        if images.ndim != 4 or images.shape[1] != self.channels:
            raise ValueError(
                f"this model takes [batch, {self.channels}, height, width] images, "
                f"not {list(images.shape)}"
            )
        framed = as_size(images.shape[2:]) == self.canvas_side
        if self.needs_fitting(images.shape[2:]):
            images = fitted_batch(images, as_shape(self.picture_side), self.config.data.fit)
        preprocessing = self.cropping if every_crop else self.preprocessing
        return preprocessing.plain(images, framed).to(next(self.parameters()).dtype)

    def forward(self, images: Tensor) -> Tensor:
        return over_crops(self.net)(self.prepare(images, every_crop=True))

    @torch.no_grad()
    def capsules(self, images: Tensor) -> list[Capsules]:
        """Each layer's activations and poses: the primary capsules first, and the classes last."""
        if not isinstance(self.net, CapsNet):
            raise InputError(f"the model {self.config.model['name']} has no routing layers")
        return self.net.capsules(self.prepare(images))

    @torch.no_grad()
    def reconstruct(self, images: Tensor) -> Tensor:
        """What the decoder draws from the pose of each image's predicted class."""
        if not isinstance(self.net, CapsNet) or self.net.decoder is None:
            raise InputError("this model has no decoder; train one with model.reconstruction")
        logits, poses = self.net.logits_and_poses(self.prepare(images))
        return self.net.decoder(poses, logits.topk(1 + self.config.data.paired).indices)

    def sample_logits(self, images: Tensor, samples: int) -> Tensor:
        """[samples, batch, classes]; all alike if the model has no posterior."""
        if not can_sample(self.net):
            return self(images).expand(samples, -1, -1)
        return self.net.sample_logits(self.prepare(images), samples)  # type: ignore[operator]


def load_classifier(
    file: Path, variant: str | None = None, seed: int | None = None, trust: bool = False
) -> Classifier:
    """A checkpoint, or the best final model of a study's folder with that variant and seed."""
    if file.is_file() and (variant, seed) != (None, None):
        raise InputError(f"{file} is one model; a variant or a seed needs a study's folder")
    parents = file.absolute().parents
    folder = StudyFolder(file if file.is_dir() or len(parents) < 3 else parents[2])
    if not file.is_dir() and not folder.exists():
        saved = read_checkpoint(file)
        with stored_code(file, [], [saved.source or ""] if saved else [], trust):
            return Classifier.from_file(file)
    manifest = folder.manifest()
    file = folder.checkpoint(folder.best_run(variant, seed)) if file.is_dir() else file
    try:
        with stored_code(folder.path, manifest.model_folders, manifest.code_digests(), trust):
            return Classifier.from_file(file)
    except InputError as error:
        if not folder.has_record_for(file) or read_checkpoint(file) is not None:
            raise
        raise InputError(f"{error}. {folder.how_to_heal()}, which trains it again") from None
