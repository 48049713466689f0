"""A temporary folder, and the owner of everything that a run starts."""

import shutil
import signal
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path


class Workspace(ExitStack):
    """On exit, kills its processes and deletes its folder, unless `keep` has been set."""

    def __init__(self, name: str, *, keep: bool = False) -> None:
        super().__init__()
        self.keep = keep
        self.folder = Path(tempfile.mkdtemp(prefix=f"sitewarden-{name}-"))
        self._names: Counter[str] = Counter()
        self.callback(self._remove)
        # Unwind on SIGTERM as on Ctrl-C, so that no server outlives a cancelled run.
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    def new_folder(self, name: str) -> Path:
        """A name that is already taken gets a number."""
        self._names[name] += 1
        folder = self.folder / (name if self._names[name] == 1 else f"{name}-{self._names[name]}")
        folder.mkdir()
        return folder

    def _remove(self) -> None:
        if self.keep:
            print(f"Files are kept in {self.folder}")
        else:
            shutil.rmtree(self.folder)
