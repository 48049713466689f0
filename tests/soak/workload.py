"""The calls of the fault run, the policy that they meet, and the ledger of what became of each."""

import random
from collections import Counter
from dataclasses import dataclass

from rig.mcp import Json

SITES = 200
CALLERS = 5
UPSTREAM_TIMEOUT = 2
MAX_PER_CALL = 10
TOOL_WEIGHTS = {"read": 70, "write": 12, "bulk": 8, "denied": 4, "destroy": 3, "unlisted": 3}
REFUSALS = {"denied": "tool_off", "destroy": "level_too_high", "unlisted": "unclassified"}
SITE_FAULTS = ["hang", "reset before", "reset after", "garbage", "forgotten sessions"]


def policy(budget: int, edition: int) -> str:
    return f"""
max_level = "mutating_with_dry_run"
deny = ["denied"]
guidelines = "Edition {edition}."
[tools]
read = {{ level = "readonly" }}
denied = {{ level = "readonly" }}
write = {{ level = "creates_or_mutates_draft" }}
destroy = {{ level = "destructive_irrecoverable" }}
bulk = {{ level = "mutating_with_dry_run", items = ["ids"], max_per_call = {MAX_PER_CALL}, budget = "{budget}/day" }}
"""


@dataclass(slots=True)
class CallRecord:
    """One call, as its caller and its site saw it."""

    site: str
    caller: str
    tool: str
    items: int
    fault: str | None
    runs: int = 0
    outcome: str = "unanswered"

    @property
    def expected_refusal(self) -> str | None:
        return "cap_reached" if self.items > MAX_PER_CALL else REFUSALS.get(self.tool)

    @property
    def is_write(self) -> bool:
        return self.tool in ("write", "bulk")


class Ledger:
    """Each call carries a marker, its index in `calls`, by which its site and the audit log can be matched to it."""

    def __init__(self, total: int, seed: int) -> None:
        self.total = total
        self.calls: list[CallRecord] = []
        self.faults: Counter[str] = Counter()
        self.misdelivered: list[int] = []
        self.misanswered: list[tuple[int, Json]] = []
        self._random = random.Random(seed)
        self._weighted_tools = list(Counter(TOOL_WEIGHTS).elements())
        # A short run has a higher rate, so that it still meets every fault.
        self._fault_rate = max(0.002, 200 / total)

    def next_call(self) -> tuple[int, CallRecord]:
        """Draws a call, and returns it with its marker."""
        rng = self._random
        tool = rng.choice(self._weighted_tools)
        items = rng.randint(1, MAX_PER_CALL + 1) if tool == "bulk" else 0
        fault = rng.choice(SITE_FAULTS) if rng.random() < self._fault_rate else None
        self.calls.append(CallRecord(f"s{rng.randrange(SITES)}", f"c{rng.randrange(CALLERS)}", tool, items, fault))
        return len(self.calls) - 1, self.calls[-1]
