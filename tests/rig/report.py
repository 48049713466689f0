"""The table of checks that a run prints, and its exit status."""

import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from rig.errors import RigError


class Report:
    def __init__(self) -> None:
        self.passed = self.failed = 0

    def heading(self, title: str) -> None:
        print(f"\n{title}", flush=True)

    def note(self, name: str, figure: object) -> None:
        self._print("", name, figure)

    def check(self, name: str, is_ok: bool, figure: object = "") -> None:
        self.passed += is_ok
        self.failed += not is_ok
        self._print("ok" if is_ok else "FAIL", name, figure)

    def check_empty(self, name: str, found: Collection[object]) -> None:
        self.check(name, not found, f"{len(found)}, such as {list(found)[:3]}" if found else 0)

    @contextmanager
    def case(self, name: str) -> Iterator[None]:
        """A check that fails if its block raises. The run goes on, so that one failure hides no other."""
        try:
            yield
        except RigError as error:
            self.check(name, False, "\n" + "".join(traceback.format_exception_only(error)))
        except Exception:
            self.check(name, False, "\n" + traceback.format_exc())
        else:
            self.check(name, True)

    def finish(self) -> int:
        """Prints the totals, and returns the exit status."""
        print(f"{self.passed} passed, {self.failed} failed")
        return 1 if self.failed else 0

    def _print(self, status: str, name: str, figure: object) -> None:
        print(f"{status:<4} {name:<54} {figure}".rstrip(), flush=True)
