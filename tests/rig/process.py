"""Other programs: servers that can be stopped and restarted, and commands that run to their end."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from rig.errors import RigError
from rig.ports import is_listening
from rig.wait import wait_until
from rig.workspace import Workspace

Command = Sequence[str | Path]


def run(
    *command: str | Path, stdin: bytes = b"", cwd: Path | None = None, check: bool = True
) -> subprocess.CompletedProcess[bytes]:
    """Captures the output. With `check`, an exit status other than 0 is an error that shows it."""
    done = subprocess.run(command, input=stdin, cwd=cwd, capture_output=True, timeout=300, check=False)
    if check and done.returncode:
        raise RigError(f"{command[0]} exited with {done.returncode}:\n{(done.stdout + done.stderr).decode()}")
    return done


class Server:
    """A program that listens on `port`. It runs in a new folder of the workspace, and dies with the workspace."""

    def __init__(
        self, workspace: Workspace, name: str, command: Command, port: int, env: Mapping[str, str] | None = None
    ) -> None:
        self.folder = workspace.new_folder(name)
        self.name, self.port = self.folder.name, port
        self.is_up = False
        self.kills = 0
        self._command, self._env = command, env
        self._child: subprocess.Popen[bytes] | None = None
        workspace.push(self._on_exit)

    @property
    def child(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise RigError(f"{self.name} was never started")
        return self._child

    def start(self) -> Self:
        """Returns once the server is ready. After `stop` or `kill`, starts it again with the same port and files."""
        with (self.folder / "log").open("ab") as log:
            self._child = subprocess.Popen(
                self._command, cwd=self.folder, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

        def has_started() -> bool:
            if (status := self.child.poll()) is not None:
                raise RigError(f"{self.name} exited with {status}:\n{self.log_tail()}")
            return self.is_ready()

        # The benchmarks time this wait, so the interval is short.
        wait_until(has_started, f"{self.name} to start", interval=0.002)
        self.is_up = True
        return self

    def is_ready(self) -> bool:
        return is_listening(self.port)

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit status."""
        self.is_up = False
        self.child.terminate()
        return self.child.wait(60)

    def kill(self) -> None:
        """Sends SIGKILL."""
        self.is_up = False
        self.kills += 1
        self.child.kill()
        self.child.wait()

    def log(self) -> str:
        """Standard output and standard error, of all starts."""
        return (self.folder / "log").read_text(errors="replace")

    def log_tail(self) -> str:
        return self.log()[-1000:]

    def memory(self, field: str = "VmRSS") -> int:
        """A field of /proc/PID/status, in bytes."""
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024

    def _on_exit(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if self._child is None:
            return
        self.kill()
        if isinstance(error, Exception):
            error.add_note(f"The log of {self.name} ends:\n{self.log_tail()}")
