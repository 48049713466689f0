"""A small file system that can be filled."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from rig.process import run
from rig.workspace import Workspace


class SmallDisk:
    """A tmpfs at `folder`. Under `unshare --map-root-user --mount` it needs no privilege, and ends with the run."""

    def __init__(self, workspace: Workspace, size: int) -> None:
        self.folder = workspace.new_folder("disk")
        self._workspace = workspace
        run("mount", "--no-mtab", "--types", "tmpfs", "--options", f"size={size}", "tmpfs", self.folder)
        workspace.callback(self._unmount)

    @contextmanager
    def filled(self) -> Iterator[None]:
        filler = self.folder / "filler"
        # One unbuffered write, which may fall short. A second would take the room that a program frees in response.
        with filler.open("wb", buffering=0) as file:
            file.write(bytes(shutil.disk_usage(self.folder).free))
        yield
        filler.unlink()

    def _unmount(self) -> None:
        if self._workspace.keep:
            shutil.copytree(self.folder, self._workspace.new_folder("disk-copy"), dirs_exist_ok=True)
        run("umount", "--no-mtab", "--lazy", self.folder)
