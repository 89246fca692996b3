"""What a row's images are. It is stored with the row, so that a report needs none of them."""

from typing import TYPE_CHECKING

from pydantic import BaseModel

if TYPE_CHECKING:
    from capsweep.data.images import Images
    from capsweep.data.splits import Splits


class SplitFacts(BaseModel):
    by_class: list[int]  # images
    objects: int | None = None  # if the images are grouped

    @property
    def images(self) -> int:
        return sum(self.by_class)


class DataFacts(BaseModel):
    """`train` is all that is left to train on, whatever `data.train_size` is."""

    classes: list[str]
    train: SplitFacts
    val: SplitFacts
    tests: dict[str, SplitFacts]
    grouped_by: list[str] = []  # the attributes that identify an object
    came_with_val: bool = False
    came_with_test: bool = False

    @classmethod
    def of(cls, splits: "Splits") -> "DataFacts":
        classes = len(splits.classes)
        return cls(
            classes=[name.encode(errors="replace").decode() for name in splits.classes],
            train=_counted(splits.train, classes),
            val=_counted(splits.val, classes),
            tests={name: _counted(images, classes) for name, images in splits.tests.items()},
            grouped_by=list(splits.grouped_by),
            came_with_val=splits.came_with_val,
            came_with_test=splits.came_with_test,
        )


def _counted(images: "Images", classes: int) -> SplitFacts:
    import numpy as np

    by_class = np.bincount(images.labels, minlength=classes).tolist()
    objects = images.attributes.get("_object")
    if objects is None:
        return SplitFacts(by_class=by_class)
    return SplitFacts(by_class=by_class, objects=len(np.unique(objects)))
