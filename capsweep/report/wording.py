"""Settings and metrics in words, for a reader who has never used capsweep."""

from collections.abc import Sequence

from capsweep.metrics import heading

_SETTINGS = {
    "model.concentration": "prior concentration",
    "model.name": "model",
    "train.beta": "KL weight β",
    "train.lr": "learning rate",
}
_ITEMS = {"widths": "width", "kernels": "kernel", "strides": "stride", "padding": "padding"}


def joined(items: Sequence[str]) -> str:
    """As in "a, b and c"."""
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def setting_in_words(key: str) -> str:
    """As it would stand inside a sentence."""
    if key in _SETTINGS:
        return _SETTINGS[key]
    _, name, *index = key.split(".")
    if name in _ITEMS and index and index[0].isdecimal():
        return f"{_ITEMS[name]} of layer {int(index[0]) + 1}"
    return _uncapitalised(heading(key))


def setting_heading(key: str) -> str:
    words = setting_in_words(key)
    return words[0].upper() + words[1:]


def metric_in_words(name: str) -> str:
    return _uncapitalised(heading(name).partition(" (")[0])


def _uncapitalised(text: str) -> str:
    if text[:2].isupper():  # such as ELBO
        return text
    return text[0].lower() + text[1:]
