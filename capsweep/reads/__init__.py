"""The files that a user's model or metric reads: its helpers, its settings and its weights.

`hooks.py` records them as the code runs, `closure.py` gathers those of one import path, its owner,
and `files.py` names them and takes their digests. Installed libraries, caches, the system's files,
and files that the code keeps writing are left out.
"""

from capsweep.reads.closure import files_read, module_file, note_settings
from capsweep.reads.files import MISSING, file_digest, file_in, name_of, owner_of, path_of
from capsweep.reads.hooks import recording

__all__ = [
    "MISSING",
    "file_digest",
    "file_in",
    "files_read",
    "module_file",
    "name_of",
    "note_settings",
    "owner_of",
    "path_of",
    "recording",
]
