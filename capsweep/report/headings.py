"""Columns' names as a paper would print them."""

from capsweep.study.figures import MATCHED, is_percentage, is_setting

_WHOLE = {
    "config": "Model",
    "n": "n",
    "params": "Parameters",
    "seconds": "Time (s)",
    "elbo": "ELBO",
    "kl": "KL",
    "match_error": "Error on the matching images (%)",
    "match_accuracy": "Accuracy on the matching images (%)",
    "data.name": "Data set",
    "data.size": "Image size",
    "data.train_size": "Training images",
    "model.name": "Method",
    "train.beta": "β",
    "train.lr": "Learning rate",
}
_WORDS = {"val": "validation", "auroc": "AUROC", "ece": "ECE", "elbo": "ELBO", "affnist": "affNIST"}


def heading(name: str) -> str:
    if name in _WHOLE:
        return _WHOLE[name]
    if name.startswith(MATCHED) and "_" in (metric := name.removeprefix(MATCHED)):
        text, percent, _ = heading(metric).partition(" (%)")
        return f"{text} when matched{percent}"
    own = name.partition(".")[2] if is_setting(name) else name
    first, *rest = own.replace(".", " ").replace("_", " ").split() or [""]
    text = " ".join([_WORDS.get(first, first.capitalize()), *(_WORDS.get(w, w) for w in rest)])
    text = text.replace("validation", "Validation", first == "val")
    return text + " (%)" * (is_percentage(name) and not is_setting(name))
