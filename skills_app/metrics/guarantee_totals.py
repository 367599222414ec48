"""Counts the real results that kept or broke each guarantee."""

from collections import Counter, defaultdict

from skills_app.infra.rows import Row, insert_rows, select_rows
from skills_app.models import GuaranteeTotals
from skills_app.stats.totals import broken_guarantees


def group_guarantee_totals(calls: list[Row]) -> dict[str, list[list[str]]]:
    """Returns, by digest, the names of the guarantees that each checked result broke."""
    results = defaultdict(list)
    for call in calls:
        if (broken := broken_guarantees(call["audit_trail"])) is not None:
            results[call["digest"]].append(broken)
    return results


def add_guarantee_totals(groups: dict[str, list[list[str]]]) -> None:
    """Call it with the audit chain's head locked, so that no two jobs add at once."""
    rows = {digest: {"digest": digest, "checked": 0, "broken": {}} for digest in groups}
    rows |= {row["digest"]: row for row in select_rows(GuaranteeTotals, ("digest", "checked", "broken"), list(groups))}
    added = []
    for digest, results in groups.items():
        stored: Row = rows[digest]
        broken = Counter(stored["broken"]) + Counter(name for names in results for name in names)
        added.append({"digest": digest, "checked": stored["checked"] + len(results), "broken": dict(broken)})
    insert_rows(GuaranteeTotals, added, replacing=("checked", "broken"))
