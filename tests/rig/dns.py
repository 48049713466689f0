"""Host names that lead to loopback, and that can be made slow to resolve."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig.process import Command, run
from rig.workspace import Workspace

SUFFIX = ".sitewarden.test"


class SlowDns:
    """A program that runs under `wrapper` resolves every name that ends in SUFFIX. Needs `cc`."""

    def __init__(self, workspace: Workspace, delay: int) -> None:
        folder = workspace.new_folder("dns")
        self._flag, library = folder / "slow", folder / "slow_dns.so"
        macros = [f'-DSUFFIX="{SUFFIX}"', f'-DFLAG="{self._flag}"', f"-DDELAY={delay}"]
        run("cc", "-shared", "-fPIC", "-Wall", *macros, "-o", library, Path(__file__).with_name("slow_dns.c"), "-ldl")
        self.wrapper: Command = ["env", f"LD_PRELOAD={library}"]

    @contextmanager
    def slowed(self) -> Iterator[None]:
        """Within the block, each lookup holds its thread for `delay` seconds."""
        self._flag.touch()
        yield
        self._flag.unlink()
