"""The text and the separator of a table that may have been through a spreadsheet."""

import csv

from capsweep.errors import InputError

_SEPARATORS = ",;\t|"


def decode_text(content: bytes, where: str) -> tuple[str, str | None]:
    """The text, and the name of its encoding if that is not Unicode and so is a guess."""
    import chardet  # most folders of images have no table

    encoding = chardet.detect(content, max_bytes=len(content) + 1, prefer_superset=True)["encoding"]
    if encoding is None:
        raise InputError(f"{where} is not text. If it is a workbook, save it as CSV in UTF-8")
    try:
        text = content.decode(encoding)
    except UnicodeError:
        raise InputError(f"{where} is damaged or cut off; save it as CSV in UTF-8") from None
    # Joined files have byte order marks inside, and old programs pad the end.
    text = text.replace("\ufeff", "").rstrip("\x1a\0")
    is_certain = content.isascii() or encoding.lower().startswith("utf")
    return text, None if is_certain else encoding


def find_separator(header: str) -> str | None:
    """A comma, semicolon, tab or bar; `None` if the line has one cell.

    It takes one line, the header, because the rows may hold decimal commas.
    """
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(_SEPARATORS, key=header.count, reverse=True)  # breaks its ties
    try:
        return sniffer.sniff(header.strip("\r\n"), _SEPARATORS).delimiter
    except csv.Error:
        return None
