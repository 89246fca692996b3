"""The settings under `train`."""

from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_serializer,
)

from capsweep.fields import Count, Mark, NonNegative, Positive, Settings, Whole

Weights = Literal["balanced"] | list[NonNegative]


class TrainSettings(Settings):
    """The loss is the mean cross-entropy plus beta · KL / (training images)."""

    #: A named set of defaults. Your own settings win. A study that names no recipe gets `general`;
    #: with `none`, it has just the defaults on this page.
    recipe: Annotated[Literal["general", "paper", "ours", "strong"] | None, Mark.SAME_STEP] = None
    epochs: Annotated[Count, Mark.SAME_STEP] = 30  #: Passes over the training images.
    #: Images in a step, over all workers. An epoch has only whole batches, and at least one.
    batch_size: Annotated[Count, Field(ge=2)] = 128
    #: The optimiser. `sgd` has Nesterov momentum 0.9, and usually needs a larger `lr`. `muon`
    #: orthogonalises the steps of convolutions and linear layers, and is `adamw` for the rest.
    optimizer: Literal["adam", "adamw", "sgd", "muon"] = "adam"
    #: With `bfloat16`, a classifier's convolutions and linear layers train in mixed precision. The
    #: weights, routing and evaluation stay `float32`. It is slow where the hardware lacks it.
    precision: Literal["float32", "bfloat16"] = "float32"
    lr: Annotated[Positive, Mark.SAME_STEP] = 1e-2  #: The peak learning rate.
    #: It acts only on matrices and filters. `adamw` and `muon` decouple it; the others add it to
    #: the gradient.
    weight_decay: NonNegative = 0.0
    #: Your own loss, as `my_module:function`, in place of the model's. Its further arguments
    #: become settings here.
    loss: Annotated[str | None, Mark.NEEDS_LABELS] = None
    #: The share of each label that is spread over all classes. It needs the cross-entropy, or
    #: `train.loss`.
    label_smoothing: Annotated[NonNegative, Field(lt=1), Mark.NEEDS_LABELS] = 0.0
    #: Blend each image with another, by a weight from Beta(this, this) (Zhang et al. 2018).
    mixup: Annotated[NonNegative, Field(le=100), Mark.SWITCH | Mark.NEEDS_LABELS] = 0.0
    #: Weights of the classes in the loss, in the order that `capsweep data` prints. They are
    #: scaled to a mean of 1 over the training images. Errors are not weighted.
    class_weights: Annotated[Weights | None, Mark.SWITCH | Mark.NEEDS_LABELS] = None
    beta: Annotated[NonNegative, Mark.SAME_STEP] = 1.0  #: β, the weight of the KL in the loss.
    #: With `linear`, β rises from 0. With `cyclical`, it does so four times.
    beta_schedule: Annotated[Literal["constant", "linear", "cyclical"], Mark.SAME_STEP] = "constant"
    #: The part of the run, or of each cycle, in which β rises.
    beta_ramp: Annotated[Positive, Field(le=1), Mark.SAME_STEP] = 0.5
    #: Steps of linear warm-up of the learning rate; at most a fifth of the run.
    warmup_steps: Annotated[Whole, Mark.SAME_STEP] = 100
    #: The learning rate after the warm-up.
    schedule: Annotated[Literal["cosine", "constant"], Mark.SAME_STEP] = "cosine"
    #: Stop when the validation error, in percent, is this low.
    target_error: Annotated[Annotated[NonNegative, Field(lt=100)] | None, Mark.SAME_STEP] = None
    #: Steps between checks of `target_error`. By default the gap adapts.
    check_every: Annotated[Count | None, Mark.SAME_STEP] = None
    #: `best` keeps the epoch with the lowest validation error; the validation loss breaks ties.
    keep: Annotated[Literal["last", "best"], Mark.SAME_STEP] = "last"
    #: Stop after this many epochs without a better one. The schedule still spans `epochs`.
    patience: Annotated[Count | None, Mark.SAME_STEP] = None
    #: Start from a checkpoint, or a study folder's best model. It is relative to the study file.
    init_from: Annotated[Annotated[str, Field(min_length=1)] | None, Mark.SAME_STEP] = None
    #: Add this share of random blobs to each batch, and train the model to be unsure of them.
    decoys: Annotated[NonNegative, Field(le=1), Mark.NEEDS_LABELS] = 0.0
    #: Evaluate with the average of this many posterior draws. 0 uses the posterior's mean.
    eval_samples: Annotated[Whole, Field(le=10_000), Mark.SAME_STEP] = 0

    @field_validator("class_weights", mode="wrap")
    @classmethod
    def _are_weights(cls, value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        rule = "should be balanced, or a number from 0 for each class, not all of them 0"
        try:
            weights = check(value)
        except ValidationError:
            raise ValueError(rule) from None
        if weights is not None and not any(weights):
            raise ValueError(rule)
        return weights

    @model_serializer(mode="wrap")
    def _without_an_unset_loss(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A stored search is known by its settings, which may lack it."""
        tree = dump(self)
        if self.loss is None:
            tree.pop("loss", None)
        return tree
