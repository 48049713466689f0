"""Compares outcomes with the expected failures, and counts them."""

import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from launch import HERE


class Results:
    def __init__(self) -> None:
        self.expected = tomllib.loads((HERE / "expected-failures.toml").read_text())
        self.counts: dict[str, Counter[str]] = {}

    def record(self, group: str, name: str, failed_checks: dict[str, str]) -> None:
        """Takes one test's failed checks, as `id: message`. Exactly the expected ones must fail."""
        expected = set(self.expected.get(group, {}).pop(name, {}).get("checks", []))
        unexpected = [f"{check}: {why}" for check, why in failed_checks.items() if check not in expected]
        unexpected += [f"{check}: expected to fail, but did not" for check in expected - set(failed_checks)]
        status = "failed" if unexpected else "known" if expected else "passed"
        self.counts.setdefault(group, Counter())[status] += 1
        if unexpected:
            print(f"FAIL {group}: {name}", *unexpected, sep="\n     ", flush=True)

    @contextmanager
    def case(self, group: str, name: str) -> Iterator[None]:
        """A test that fails if its block raises."""
        try:
            yield
        except Exception as error:
            self.record(group, name, {type(error).__name__: str(error)})
        else:
            self.record(group, name, {})

    def failures(self) -> int:
        return sum(count["failed"] for count in self.counts.values())

    def finish(self) -> int:
        """Prints the totals, and returns the exit status."""
        for group in self.counts:
            for name in list(self.expected.get(group, {})):
                self.record(group, name, {})  # A stale entry: no such test ran.
        for group, count in self.counts.items():
            known = f", {count['known']} failed as expected" if count["known"] else ""
            print(f"{group}: {count['passed']} of {count.total()}{known}")
        total = sum(self.counts.values(), Counter())
        print(f"\n{total['known']} expected failures, counted as neither passed nor failed")
        print(f"{total['passed']} passed, {total['failed']} failed")
        return 1 if total["failed"] else 0
