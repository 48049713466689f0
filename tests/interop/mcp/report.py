"""Compares outcomes with the expected failures, and counts them."""

import tomllib
from collections import Counter
from collections.abc import Callable

from rig import HERE


class Report:
    def __init__(self) -> None:
        self.expected = tomllib.loads((HERE / "expected-failures.toml").read_text())
        self.counts: dict[str, Counter[str]] = {}

    def record(self, group: str, name: str, faults: dict[str, str]) -> None:
        """Takes one test's failed checks, as `id: message`. Exactly the expected ones must fail."""
        expected = set(self.expected.get(group, {}).pop(name, {}).get("checks", []))
        surprises = [f"{check}: {why}" for check, why in faults.items() if check not in expected]
        surprises += [f"{check}: expected to fail, but did not" for check in expected - set(faults)]
        verdict = "failed" if surprises else "known" if expected else "passed"
        self.counts.setdefault(group, Counter())[verdict] += 1
        if surprises:
            print(f"FAIL {group}: {name}", *surprises, sep="\n     ", flush=True)

    def attempt(self, group: str, name: str, test: Callable[[], None]) -> None:
        try:
            test()
        except Exception as error:
            self.record(group, name, {type(error).__name__: str(error)})
        else:
            self.record(group, name, {})

    def finish(self) -> bool:
        """Prints the totals, and says whether all went as expected."""
        for group in self.counts:
            for name in list(self.expected.get(group, {})):
                self.record(group, name, {})  # A stale entry: no such test ran.
        for group, count in self.counts.items():
            known = f", {count['known']} failed as expected" if count["known"] else ""
            print(f"{group}: {count['passed']} of {count.total()}{known}")
        total = sum(self.counts.values(), Counter())
        print(f"\n{total['known']} expected failures, counted as neither passed nor failed")
        print(f"{total['passed']} passed, {total['failed']} failed")
        return total["failed"] == 0
