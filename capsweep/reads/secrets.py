"""Files that must not travel with a study, as far as their names and contents tell."""

import re
from pathlib import Path

_MOST_BYTES_READ = 2**20
_NAME = re.compile(
    r"(^|[^a-z])(secrets?|credentials?|passwords?|passwd|token|api.?keys?|netrc)([^a-z]|$)"
    r"|\.(env|pem|key|p12|pfx)$"
)
_LABEL = r"(secret|token|passw(or)?d|(api|access|secret|private).?key)"
_KNOWN_FORMS = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY|^PuTTY-User-Key-File"
    r"|\b(AKIA|ASIA)[A-Z0-9]{16}\b"  # AWS
    r"|\b(hf_|gh[pousr]_|dapi)[A-Za-z0-9]{30,}|\b(sk-|xox[abp]-|github_pat_)[\w-]{20,}"
    r"|://[\w.-]+:[^\s/@{}$<>]+@"  # an address with a password
)
_ASSIGNED = rf"""{_LABEL}["'\]]*(: ?str)?[ \t]*[:=][ \t]*"""
# A model has tokens of its own, so a value must have a digit, unless it is called a password.
_QUOTED = re.compile(
    rf"""{_ASSIGNED}["'](?=[^"'\s]*\d)[\w+/=.-]{{8,}}["']"""
    r"""|passw(or)?d["'\]]*[ \t]*[:=][ \t]*["'][^"'\s]{4,}["']""",
    re.IGNORECASE,
)
_BARE = re.compile(
    rf"{_ASSIGNED}(?=\S*\d)[\w+/=.-]{{8,}}|passw(or)?d[ \t]*[:=][ \t]*\S{{4,}}", re.IGNORECASE
)


def may_be_secret(file: Path) -> bool:
    """Python is judged by its text alone, since a module may be about tokens or keys."""
    is_python = file.suffix == ".py"
    for name in (file.name, file.resolve().name):
        if name.startswith("."):
            return True
    with file.open("rb") as opened:
        content = opened.read(_MOST_BYTES_READ)
    if b"\0" in content:  # such as weights
        return file.suffix in (".key", ".p12", ".pfx")
    if not is_python and _NAME.search(file.name.lower()):
        return True
    text = content.decode(errors="replace")
    if _KNOWN_FORMS.search(text) or _QUOTED.search(text):
        return True
    return not is_python and _BARE.search(text) is not None
