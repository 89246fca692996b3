"""`data.name_pattern`: labels and attributes in the names of files and of their folders."""

import re
import unicodedata

_PART = re.compile(r"\{([^{}]*)\}|(\*)")


class Pattern:
    """It is matched against the end of a path, with or without the suffix.

    A bad pattern raises `ValueError`.
    """

    def __init__(self, text: str) -> None:
        self.text = unicodedata.normalize("NFC", text.replace("\\", "/")).strip("/")
        self.fields = [name.strip().lower() for name, star in _PART.findall(self.text) if not star]
        if not self.fields or re.search("[{}]", _PART.sub("", self.text)):
            raise ValueError("should have fields in braces, as in '{label}.{number}'")
        for name in self.fields:
            if not name.isidentifier() or name.startswith("_") or name == "file":
                raise ValueError(f"cannot have a field called {name!r}; use a word such as number")
            if self.fields.count(name) > 1:
                raise ValueError(f"has the field {name} twice; write * for one of them")
        self._depth = self.text.count("/") + 1
        self._shortest = self._compiled("[^/]+?", "[^/]+?")
        self._longest = self._compiled("[^/]+", "[^/]+")
        self._numbered = self._compiled(r"[^/\d]+", r"\d+")

    def read(self, name: str) -> dict[str, str] | None:
        """The fields, or `None` if the name does not fit. Raises `ValueError` if it fits twice."""
        whole = "/".join(name.split("/")[-self._depth :])
        stem, _, suffix = whole.rpartition(".")
        ending = self.text.rpartition(".")[2].lower()
        text = whole if ending in (suffix.lower(), "{ext}", "{suffix}", "{extension}") else stem
        first = self._shortest.fullmatch(text)
        if first is None:
            return None
        last = self._longest.fullmatch(text)
        if "*" in self.text.rpartition("/")[2] or last is None or first.groups() == last.groups():
            return first.groupdict()
        numbered = self._numbered.fullmatch(text)  # as in great_dane_12
        if numbered:
            return numbered.groupdict()
        unclear = [key for key in self.fields if first[key] != last[key]]
        field = "label" if "label" in unclear else unclear[0]
        raise ValueError(
            f"its {field} could be {first[field]!r} or {last[field]!r}. Give each part of the "
            "name a field, or write * for what is left over"
        )

    def _compiled(self, label: str, other: str) -> re.Pattern[str]:
        """A regular expression, with `label` for the label and the split, else `other`."""
        expression = ""
        done = 0
        fields = iter(self.fields)
        for part in _PART.finditer(self.text):
            expression += re.escape(self.text[done : part.start()])
            if part[2]:
                expression += "[^/]*"
            else:
                name = next(fields)
                expression += f"(?P<{name}>{label if name in ('label', 'split') else other})"
            done = part.end()
        return re.compile(expression + re.escape(self.text[done:]), re.IGNORECASE)


def example_pattern(name: str) -> str:
    """A likely pattern for a file's name, to show in an error."""
    stem = name.rpartition("/")[2].rpartition(".")[0]
    found = re.fullmatch(r"\d+([\W_]+)\D+", stem)
    if found:
        return f"{{number}}{found[1]}{{label}}"
    found = re.fullmatch(r"\D*?[^\W\d_]([\W_]*)\d+", stem)
    return f"{{label}}{found[1] if found else '_'}{{number}}"
