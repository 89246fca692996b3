"""A KEY=VALUE of the command line, as the entries that a file would give."""

import re
from pathlib import Path

import yaml

from capsweep.errors import InputError
from capsweep.study.yaml_files import OPTIONAL_TEXT, Entry, Reader, holds_text


def read_override(argument: str, variants: list[str], shown: str = "") -> list[Entry]:
    """The entries of one KEY=VALUE. Commas make a list, and brackets start YAML."""
    reader = Reader(f"argument {shown or argument}", Path.cwd(), numbered=False)
    # A variant's name may have dots and equals signs in it.
    start: tuple[str, ...] = ()
    for name in sorted(variants, key=len):  # so the longest that fits wins
        if argument.startswith((f"variants.{name}.", f"variants.{name}=")):
            start = ("variants", name)
    key, equals, text = argument[len(".".join(start)) :].partition("=")
    parts = [part.strip() for part in key.split(".") if part.strip()]
    path = (*start, *parts)
    if not equals or not path:
        raise InputError(f"{reader.source}: an override is KEY=VALUE, such as train.epochs=5")
    text = text.strip()
    if not text:
        raise InputError(f"{reader.source}: the value is missing; write none to unset a key")
    if path[0] == "table":
        if holds_text(path) and text[0] not in "\"'":
            return reader.entries(yaml.ScalarNode("", "" if text == "none" else text), path)
    elif holds_text(path) and path[0] != "matrix" and "space" not in path:
        if path[-1] in OPTIONAL_TEXT and len(text) > 1 and text[0] == text[-1] in "\"'":
            text = text[1:-1]
        return reader.entries(yaml.ScalarNode("", text), path)
    if "," in text and text[0] not in "[{\"'":
        if re.search(r"(^|,)-?0,0\d|,00", text):  # 0,01 and 10,000 are not meant as lists
            raise InputError(f"{reader.source}: write numbers as 10000 or 0.01, without commas")
        text = f"[{text}]"
    node = reader.parse(text)[0] if text[0] in "[{\"'" else yaml.ScalarNode("", text)
    return reader.entries(node, path)
