"""The table that a run prints, and its exit status."""

from collections.abc import Collection


class Report:
    def __init__(self) -> None:
        self.status = 0

    def note(self, what: str, figure: object) -> None:
        print(f"     {what:<54} {figure}", flush=True)

    def check(self, what: str, holds: bool, figure: object) -> None:
        self.status |= not holds
        print(f"{'ok' if holds else 'FAIL':<4} {what:<54} {figure}", flush=True)

    def none(self, what: str, found: Collection[object]) -> None:
        self.check(what, not found, f"{len(found)}, such as {list(found)[:3]}" if found else 0)
