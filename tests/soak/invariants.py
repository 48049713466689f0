"""Compares what callers were told, and what the nodes recorded, with what the sites ran."""

import json
from collections import Counter
from collections.abc import Iterator
from statistics import median

from nodes import MIB
from rig.mcp import Json
from rig.proxy import Proxy
from rig.report import Report
from workload import MAX_PER_CALL, SITES, CallRecord, Ledger

MAY_HAVE_RUN = {"ok", "outcome_unknown", "site_bad_reply", "node killed", "unanswered"}
MAY_PRECEDE_POLICY = {"node killed", "site_unavailable", "access withdrawn", "HTTP 401", "HTTP 503"}
# How long a freeze or a revocation may take to hold everywhere, in seconds.
GRACE = 1


def check_calls(report: Report, ledger: Ledger) -> None:
    calls = ledger.calls
    for outcome, count in Counter(call.outcome for call in calls).most_common():
        report.note(f"Ended as {outcome}", count)
    report.check_empty("Calls that a live node left unanswered", [c for c in calls if c.outcome == "unanswered"])
    report.check_empty("Refused calls that ran", [c for c in calls if c.runs and c.outcome not in MAY_HAVE_RUN])
    forbidden = [call for call in calls if call.expected_refusal]
    report.check_empty(
        "Forbidden calls that ran or got the wrong refusal",
        [c for c in forbidden if c.runs or c.outcome not in {c.expected_refusal, *MAY_PRECEDE_POLICY}],
    )
    report.check_empty("Successes that did not run", [c for c in calls if c.outcome == "ok" and not c.runs])
    report.check_empty("Writes that ran twice", [c for c in calls if c.is_write and c.runs > 1])
    report.check_empty(
        "Writes whose doubt was not told", [c for c in calls if c.is_write and c.outcome == "site_bad_reply"]
    )
    report.check_empty("Calls at the wrong site or in another's session", ledger.misdelivered)
    report.check_empty("Replies to another call, or naming the wrong site", ledger.misanswered)


def check_freeze(report: Report, calls: list[CallRecord], confirmed_at: float) -> None:
    """To be called just before the unfreeze begins."""
    writes = [call for call in calls if call.is_write]
    delays = [write.started_at - confirmed_at for write in writes]
    late = sum(delay > GRACE for delay in delays)
    tried = sum(write.sent_at > confirmed_at + GRACE for write in writes)
    figure = f"{late}, with {tried} tried; the last began at {max(delays):+.2f} s"
    report.check(f"Writes that began over {GRACE} s after the freeze", tried > 0 and not late, figure)


def check_revocation(report: Report, calls: list[CallRecord], caller: str, confirmed_at: float) -> None:
    tried = [call for call in calls if call.caller == caller and call.sent_at > confirmed_at + GRACE]
    let_in = [call for call in tried if call.runs or call.outcome not in ("HTTP 401", "HTTP 503", "node killed")]
    figure = f"{len(let_in)} of {len(tried)}"
    report.check(f"Calls let in with {caller}'s revoked token", bool(tried) and not let_in, figure)


def check_budgets(report: Report, calls: list[CallRecord], budget: int) -> None:
    ran: Counter[str] = Counter()
    in_doubt: Counter[str] = Counter()
    for call in calls:
        if call.runs:
            ran[call.site] += call.items * call.runs
        elif call.outcome in ("outcome_unknown", "node killed", "store_unavailable"):
            in_doubt[call.site] += call.items
    spent = {call.site for call in calls if call.outcome == "budget_spent"}
    report.check_empty(f"Sites over their budget of {budget} items", [site for site in ran if ran[site] > budget])
    figure = f"{len(spent)}; {ran.total() / (SITES * budget):.1%} of all budgets ran"
    report.check("Sites that reached it", len(spent) >= SITES * 0.75, figure)
    report.check_empty(
        "Sites refused with budget left",
        [site for site in spent if ran[site] + in_doubt[site] + MAX_PER_CALL <= budget],
    )


def records_with(nodes: list[Proxy], *values: str) -> Iterator[Json]:
    """The audit records that have one of these strings. Parsing all of a long run's would take minutes."""
    quoted = [f'"{value}"' for value in values]
    for segment in (segment for node in nodes for segment in node.audit_segments()):
        with segment.open() as lines:
            yield from (json.loads(line) for line in lines if any(value in line for value in quoted))


def check_records(report: Report, calls: list[CallRecord], nodes: list[Proxy]) -> None:
    intents: dict[int, str] = {}
    outcomes: dict[str, str] = {}
    ended_twice = []
    for record in records_with(nodes, "write", "bulk"):
        match record:
            case {"event": "intent", "request_id": request_id, "arguments": {"marker": marker}}:
                if (record["site"], record["caller"]) == (calls[marker].site, calls[marker].caller):
                    intents[marker] = request_id
            case {"event": "call", "request_id": request_id}:
                if request_id in outcomes:
                    ended_twice.append(request_id)
                outcomes[request_id] = record["outcome"]
    ran = [marker for marker, call in enumerate(calls) if call.is_write and call.runs]
    report.check("Writes that ran", bool(ran), len(ran))
    report.check_empty("Writes that ran with no intent record", [marker for marker in ran if marker not in intents])
    report.check_empty("Intents with no ending", [id_ for id_ in intents.values() if id_ not in outcomes])
    report.check_empty("Writes with two endings", ended_twice)
    report.check_empty(
        "Writes that ran, recorded as neither ok nor unknown",
        [intents[m] for m in ran if m in intents and outcomes.get(intents[m]) not in ("ok", "unknown")],
    )


def check_memory(report: Report, samples: list[int]) -> None:
    """Medians of each fifth of the samples, since a reload holds two configurations for a moment."""
    size = len(samples) // 5
    fifths = [median(samples[start * size : (start + 1) * size]) / MIB for start in range(5)]
    figures = " ".join(f"{fifth:.1f}" for fifth in fifths)
    report.check("RSS over the second half grew by 10% at most", fifths[-1] <= fifths[0] * 1.1, f"{figures} MiB")
