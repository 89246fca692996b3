"""The figures' font: DejaVu Sans, cut down to the characters that most labels have.

For each PDF, matplotlib cuts its letters out of the font. From the whole of DejaVu Sans that takes
longer than drawing the figure.
"""

import atexit
import functools
import tempfile
from pathlib import Path

from fontTools import subset
from matplotlib import font_manager

_WHOLE = "DejaVu Sans"
_SMALL = "Capsweep Sans"
_CHARACTERS = "".join(map(chr, range(32, 127))) + "−×·±²…αβγεσ"
_UNUSED_TABLES = ["GSUB", "GPOS", "GDEF", "MATH", "FFTM"]  # the kerning is also in `kern`
_NAMES = {1: _SMALL, 2: "Regular"}  # the family and the style, in a font's table of names


@functools.cache
def families() -> list[str]:
    """For `font.family`. Any other character comes from the whole font."""
    options = subset.Options(legacy_kern=True, notdef_outline=True)
    options.drop_tables += _UNUSED_TABLES
    font = subset.load_font(font_manager.findfont(_WHOLE), options)
    subsetter = subset.Subsetter(options)
    subsetter.populate(text=_CHARACTERS)
    subsetter.subset(font)
    for record in font["name"].names:
        record.string = _NAMES.get(record.nameID, record.string)
    folder = tempfile.TemporaryDirectory(prefix="capsweep-font-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    file = Path(folder.name, "small.ttf")
    font.save(file)
    font.close()
    font_manager.fontManager.addfont(file)
    return [_SMALL, _WHOLE]
