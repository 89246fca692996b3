"""The text and the separator of a table that may have been through a spreadsheet."""

import csv

from capsweep.errors import InputError

_SEPARATORS = ",;\t|"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def decode_text(content: bytes, where: str) -> tuple[str, str | None]:
    """The text, and the name of its encoding if that is not Unicode and so is a guess."""
    import chardet

    if content.startswith(_WORKBOOKS):
        raise InputError(f"{where} is a workbook, not text; save it as CSV")
    found = chardet.detect(content, max_bytes=len(content) + 1, prefer_superset=True)
    if (encoding := found["encoding"]) is None:
        raise InputError(f"{where} is not text; save it as CSV in UTF-8")
    try:
        text = content.decode(encoding)
    except UnicodeError:
        raise InputError(f"{where} is damaged or cut off; save it as CSV in UTF-8") from None
    certain = content.isascii() or encoding.lower().startswith("utf")
    return text.replace("\ufeff", "").rstrip("\x1a\0"), None if certain else encoding


def find_separator(header: str) -> str | None:
    """A comma, semicolon, tab or bar; `None` if the line has one cell.

    It takes one line, the header, because the rows may hold decimal commas.
    """
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(_SEPARATORS, key=header.count, reverse=True)
    try:
        return sniffer.sniff(header.strip("\r\n"), _SEPARATORS).delimiter
    except csv.Error:
        return None
