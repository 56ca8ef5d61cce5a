"""What all charts share."""

from typing import Any

_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))

STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "backtalk",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8c959f",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e6eaee",
}
"""Settings of matplotlib's."""


def time_unit(end_s: float) -> tuple[str, int]:
    """Its name and its seconds, for an axis that ends there."""
    return next((each for each in _UNITS if end_s >= 3 * each[1]), _UNITS[-1])
