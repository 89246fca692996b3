"""The error that users can fix themselves."""

from collections.abc import Iterable

from capsweep.suggestions import nearest

_MOST_OFFERED = 3


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; commands exit with status 2."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word that was meant or, failing that, lists them all."""
    options = sorted(set(known))
    return did_you_mean(word, options) or (f"Known: {', '.join(options)}." if options else "")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The question; or nothing, if no known word is near in meaning."""
    near = nearest(word, known)[:_MOST_OFFERED]
    return f"Did you mean {' or '.join(near)}?" if near else ""
