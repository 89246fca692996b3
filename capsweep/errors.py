"""The error that users can mend themselves."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and the mend; commands exit with status 2."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word or, failing that, lists them all."""
    options = sorted(set(known))
    ending = word.rpartition(".")[2]  # finds a setting that was put in the wrong section
    close = [option for option in options if option.partition(".")[2] == ending != "yaml"]
    close = close or difflib.get_close_matches(word.lower(), options, n=1, cutoff=0.7)
    if close:
        return f"Did you mean {close[0]}?"
    return f"Known: {', '.join(options)}." if options else ""
