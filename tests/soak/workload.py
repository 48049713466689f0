"""The calls of the fault run, the policies that they meet, and the ledger of what became of each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

from rig.mcp import Json

SITES = 200
UPSTREAM_TIMEOUT = 2
MAX_PER_CALL = 10
REFUSALS = {"denied": "tool_off", "destroy": "level_too_high", "unlisted": "unclassified"}
TOOLS = ["read", "write", "bulk", *REFUSALS]

# The denial has a file of its own, so that a node which loads that file half-written would let the write run.
GUARD_NAME = "guard"
GUARD_START = 'guidelines = "Some writes are denied."\n'
GUARD = GUARD_START + 'deny = ["denied"]\n'


def policy(budget: int, edition: int = 0) -> str:
    return f"""
max_level = "mutating_with_dry_run"
guidelines = "Edition {edition}."
[tools]
read = {{ level = "readonly" }}
write = {{ level = "creates_or_mutates_draft" }}
denied = {{ level = "creates_or_mutates_draft" }}
destroy = {{ level = "destructive_irrecoverable" }}
bulk = {{ level = "mutating_with_dry_run", items = ["ids"], max_per_call = {MAX_PER_CALL}, budget = "{budget}/day" }}
"""


@dataclass(slots=True)
class CallRecord:
    """One call, as its caller and its site saw it. Times are by `time.monotonic`, and 0 until they come."""

    site: str
    caller: str
    tool: str
    items: int
    fault: str | None
    node: str = ""
    sent_at: float = 0
    started_at: float = 0
    runs: int = 0
    outcome: str = "unanswered"

    @property
    def expected_refusal(self) -> str | None:
        return "cap_reached" if self.items > MAX_PER_CALL else REFUSALS.get(self.tool)

    @property
    def is_write(self) -> bool:
        return self.tool in ("write", "bulk")


@dataclass
class Workload:
    """Draws calls. `tools` has a weight for each, and `fault_rate` is the share that meet one of `faults`."""

    random: Random
    tools: dict[str, int]
    sites: range
    callers: int
    faults: Sequence[str] = ()
    fault_rate: float = 0

    def draw(self) -> CallRecord:
        random = self.random
        [tool] = random.choices(list(self.tools), list(self.tools.values()))
        items = random.randint(1, MAX_PER_CALL + 1) if tool == "bulk" else 0
        fault = random.choice(self.faults) if random.random() < self.fault_rate else None
        return CallRecord(f"s{random.choice(self.sites)}", f"c{random.randrange(self.callers)}", tool, items, fault)


@dataclass
class Ledger:
    """Each call carries a marker, its index in `calls`, by which its site and the audit log can be matched to it."""

    calls: list[CallRecord] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)
    misdelivered: list[int] = field(default_factory=list)
    misanswered: list[tuple[int, Json]] = field(default_factory=list)
