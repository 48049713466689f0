"""Holds what callers were told, and what the nodes recorded, against what the sites ran."""

import json
from collections import Counter
from statistics import median

from processes import MIB, Node
from report import Report
from traffic import CAP, SITES, Entry, Traffic

MAY_HAVE_RUN = {"ok", "outcome_unknown", "site_bad_reply", "node killed", "unanswered"}
MAY_PRECEDE_POLICY = {"node killed", "site_unavailable"}


def check_calls(report: Report, traffic: Traffic) -> None:
    calls = traffic.ledger
    endings = Counter(call.ending for call in calls)
    for ending, count in endings.most_common():
        report.note(f"Ended as {ending}", count)
    report.check(
        "At least half of the calls succeeded", endings["ok"] * 2 >= len(calls), f"{endings['ok'] / len(calls):.0%}"
    )
    report.none(
        "Faults that no caller felt",
        {"outcome_unknown", "site_bad_reply", "store_unavailable", "node killed"} - set(endings),
    )
    report.none("Calls that a live node left unanswered", [c for c in calls if c.ending == "unanswered"])
    report.none("Refused calls that ran", [c for c in calls if c.runs and c.ending not in MAY_HAVE_RUN])
    forbidden = [call for call in calls if call.due_refusal]
    report.none(
        "Forbidden calls that ran or got the wrong refusal",
        [c for c in forbidden if c.runs or c.ending not in {c.due_refusal, *MAY_PRECEDE_POLICY}],
    )
    report.none("Successes that did not run", [c for c in calls if c.ending == "ok" and not c.runs])
    report.none("Writes that ran twice", [c for c in calls if c.is_write and c.runs > 1])
    report.none("Writes whose doubt was not told", [c for c in calls if c.is_write and c.ending == "site_bad_reply"])
    report.none("Calls at the wrong site or in another's session", traffic.misdelivered)
    report.none("Replies to another call, or naming the wrong site", traffic.misanswered)


def check_budgets(report: Report, calls: list[Entry], budget: int) -> None:
    ran: Counter[str] = Counter()
    in_doubt: Counter[str] = Counter()
    for call in calls:
        if call.runs:
            ran[call.site] += call.items * call.runs
        elif call.ending in ("outcome_unknown", "node killed", "store_unavailable"):
            in_doubt[call.site] += call.items
    spent = {call.site for call in calls if call.ending == "budget_spent"}
    report.none(f"Sites over their budget of {budget} items", [site for site in ran if ran[site] > budget])
    report.check(
        "Sites that reached it",
        len(spent) >= SITES * 0.9,
        f"{len(spent)}; {ran.total() / (SITES * budget):.1%} of all budgets ran",
    )
    report.none(
        "Sites refused with budget left", [site for site in spent if ran[site] + in_doubt[site] + CAP <= budget]
    )


def check_records(report: Report, calls: list[Entry], nodes: list[Node]) -> None:
    intents: dict[int, str] = {}
    outcomes: dict[str, str] = {}
    ended_twice = []
    for node in nodes:
        for segment in sorted(node.folder.glob("data/audit/*.jsonl")):
            with segment.open() as lines:
                for record in (json.loads(line) for line in lines if '"write"' in line or '"bulk"' in line):
                    request_id = record["request_id"]
                    if record["event"] == "intent":
                        marker = record["arguments"]["marker"]
                        if (record["site"], record["caller"]) == (calls[marker].site, f"c{calls[marker].caller}"):
                            intents[marker] = request_id
                    elif record["event"] == "call":
                        if request_id in outcomes:
                            ended_twice.append(request_id)
                        outcomes[request_id] = record["outcome"]
    ran = [marker for marker, call in enumerate(calls) if call.is_write and call.runs]
    report.check("Writes that ran", bool(ran), len(ran))
    report.none("Writes that ran with no intent record", [marker for marker in ran if marker not in intents])
    report.none("Intents with no ending", [id_ for id_ in intents.values() if id_ not in outcomes])
    report.none("Writes with two endings", ended_twice)
    report.none(
        "Writes that ran, recorded as neither ok nor unknown",
        [intents[m] for m in ran if m in intents and outcomes.get(intents[m]) not in ("ok", "unknown")],
    )


def check_memory(report: Report, samples: list[int]) -> None:
    """Medians of each fifth of the samples, since a reload holds two configurations for a moment."""
    size = len(samples) // 5
    fifths = [median(samples[start * size : (start + 1) * size]) / MIB for start in range(5)]
    figures = " ".join(f"{fifth:.1f}" for fifth in fifths)
    report.check("RSS over the second half grew by 10% at most", fifths[-1] <= fifths[0] * 1.1, f"{figures} MiB")
