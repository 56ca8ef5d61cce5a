"""How well the filter judges, from its counters."""

from collections import Counter
from collections.abc import Mapping
from typing import Any


def filter_figures(counts: Mapping[str, int], elapsed_s: float) -> dict[str, Any]:
    """What concerns rejects is estimated from the audits, and None until there is one."""
    n = Counter(counts)
    figures: dict[str, Any] = {
        name: n[name] for name in ("training_steps", "judged", "dropped", "audits")
    }
    figures["valid"] = _quality(n["passed_valid"], n["passed_invalid"], n["rejected_valid"])
    figures["invalid"] = _quality(n["rejected_invalid"], n["rejected_valid"], n["passed_invalid"])
    if not n["audits"]:
        figures["valid"].update(recall=None, f1=None)
        figures["invalid"].update(recall=None, f1=None)
    for side in ("passed", "rejected"):
        total = n[f"{side}_valid"] + n[f"{side}_invalid"]
        figures[f"{side}_new_share"] = _share(n[f"{side}_new"], total)
    figures["time_share"] = _share(n["filtering_us"], elapsed_s * 1e6)
    figures["dropped_time_share"] = _share(n["making_dropped_us"], elapsed_s * 1e6)
    return figures


def _quality(right: int, wrong: int, missed: int) -> dict[str, float | None]:
    return {
        "precision": _share(right, right + wrong),
        "recall": _share(right, right + missed),
        "f1": _share(2 * right, 2 * right + wrong + missed),
    }


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def filter_fields(figures: Mapping[str, Any]) -> dict[str, str]:
    if not figures["judged"]:
        return {"filter": "still learning, so it has sent every mutant"}
    fields = {"filter": "dropped {dropped:,} of {judged:,}, audited {audits:,}".format(**figures)}
    for name in ("valid", "invalid"):
        precision, recall, f1 = map(_percent, figures[name].values())
        fields[f"  on {name}"] = f"precision {precision}, recall {recall}, F1 {f1}"
    rejects, passes = _percent(figures["rejected_new_share"]), _percent(figures["passed_new_share"])
    fields["  new coverage"] = f"in {rejects} of rejects, and {passes} of passes"
    own, making = _percent(figures["time_share"]), _percent(figures["dropped_time_share"])
    fields["  time"] = f"{own}, and {making} to make what it dropped"
    return fields


def _percent(share: float | None) -> str:
    return "?" if share is None else f"{share:.1%}"
