"""Stopping a study in this process as a kill would, right after a write to its folder."""

from capsweep.files import write_atomically
from capsweep.records import fact_files, folder


class Killed(BaseException):
    pass


class Killer:
    """After `left` more writes. A write to the log may end in the middle of a line."""

    def __init__(self, monkeypatch):
        self.left = 0
        append = fact_files.FactFiles.append

        def write(path, content):
            write_atomically(path, content)
            self._count()

        def append_and_count(files, decisions):
            append(files, decisions)
            if self.left == 1:
                with files.log.open("a") as log:
                    log.write('{"kind":"verd')
            self._count()

        for module in (folder, fact_files):
            monkeypatch.setattr(module, "write_atomically", write)
        monkeypatch.setattr(fact_files.FactFiles, "append", append_and_count)

    def _count(self):
        self.left -= 1
        if self.left == 0:
            raise Killed
