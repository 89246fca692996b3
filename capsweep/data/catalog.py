"""The table of named data sets. Enough is listed to check a study without loading one."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class NamedSet:
    """A data set, and its defaults for the settings under `data`."""

    summary: str
    loader: str  # under `capsweep.data.named`: it takes the data root, and gives an `ImageSet`
    channels: int
    classes: tuple[str, ...]
    training_images: int  # before the validation images are taken out
    size: int
    val_size: float
    shift: int
    zoom: float = 1  # `resize` over `size`
    standardise: bool = False
    group_by: tuple[str, ...] = ()
    paired: bool = False  # the model sees two of its images at once
    stereo: bool = False  # its channels are a left and a right camera
    generated: bool = False


UNOFFICIAL = "unofficial-"  # starts the fingerprint of files that only have a named set's format

_DIGITS = tuple("0123456789")
_FASHION = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
_CIFAR = "airplane automobile bird cat deer dog frog horse ship truck"

_MNIST = NamedSet(
    "70,000 handwritten digits, 28×28, an 11 MB download (LeCun, Cortes and Burges)",
    "mnist:load_mnist",
    channels=1,
    classes=_DIGITS,
    training_images=60_000,
    size=28,
    val_size=5000,
    shift=2,
)

DATA_SETS = {
    "digits": NamedSet(
        "1,797 handwritten digits, 8×8, embedded (Alpaydin and Kaynak, UCI)",
        "digits:load_digits",
        channels=1,
        classes=_DIGITS,
        training_images=1437,
        size=24,
        val_size=237,
        shift=1,
    ),
    "mnist": _MNIST,
    "fashion-mnist": replace(
        _MNIST,
        summary="70,000 pieces of clothing, 28×28, 31 MB (Xiao, Rasul and Vollgraf)",
        loader="mnist:load_fashion",
        classes=tuple(_FASHION.split(",")),
    ),
    "smallnorb": NamedSet(
        "48,600 stereo views of 50 toys, 96×96, 263 MB (LeCun, Huang and Bottou)",
        "smallnorb:load_smallnorb",
        channels=2,
        classes=("animal", "human", "plane", "truck", "car"),
        training_images=24_300,
        size=32,
        val_size=0.2,
        shift=0,
        zoom=1.5,
        stereo=True,
        standardise=True,
        group_by=("label", "instance"),
    ),
    "svhn": NamedSet(
        "99,289 house numbers, 32×32 in colour, 246 MB (Netzer et al.)",
        "matlab:load_svhn",
        channels=3,
        classes=_DIGITS,
        training_images=73_257,
        size=32,
        val_size=0.07,
        shift=2,
    ),
    "cifar10": NamedSet(
        "60,000 photographs, 32×32 in colour, 170 MB (Krizhevsky)",
        "cifar:load_cifar",
        channels=3,
        classes=tuple(_CIFAR.split()),
        training_images=50_000,
        size=32,
        val_size=0.1,
        shift=4,
    ),
    "affnist": replace(
        _MNIST,
        summary="320,000 affine digits, 40×40, for testing only (Tieleman)",
        loader="matlab:load_affnist",
        training_images=0,
        size=40,
    ),
    "multimnist": replace(
        _MNIST,
        summary="Overlapping pairs of MNIST's digits, 36×36, made on the fly (Sabour et al.)",
        size=36,
        shift=0,
        paired=True,
    ),
    "generated-affine": replace(
        _MNIST,
        summary="MNIST's digits under random affine maps, 40×40, made here; not affNIST",
        loader="mnist:load_affine",
        size=40,
        shift=0,
        generated=True,
    ),
    "generated-rotated": replace(
        _MNIST,
        summary="MNIST's digits at any angle, 28×28, made here",
        loader="mnist:load_rotated",
        generated=True,
    ),
}


def proper_name(name: str) -> str | None:
    """A set's name however it is spelled: FashionMNIST, fashion_mnist, CIFAR-10."""
    for known in DATA_SETS:
        if _letters(known) == _letters(name):
            return known
    return None


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
