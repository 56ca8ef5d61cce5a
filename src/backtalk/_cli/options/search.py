"""The options of `fuzz` that say how to search."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import typer

from backtalk._model.settings.search import (
    VARIANTS,
    Keep,
    Method,
    MutatorKind,
    PriorityTable,
    Search,
    SeedSelector,
    StateSelector,
    Variant,
)


def _option(help: str, *flags: str, **details: Any) -> Any:  # noqa: ANN401
    panel = "The search (a method presets the rest)"
    return typer.Option(*flags, help=help, show_default=False, rich_help_panel=panel, **details)


def _named(purpose: str, names: type[StateSelector | SeedSelector | MutatorKind | Method]) -> Any:  # noqa: ANN401
    return _option(f"{purpose}: {', '.join(names)}.", metavar="NAME", case_sensitive=False)


_METHOD = _named("A preset, by default auto", Method)
_STATES = _named("How to choose where to fuzz", StateSelector)
_SEEDS = _named("How to choose a case that leads there", SeedSelector)
_MUTATOR = _named("How to mutate", MutatorKind)
_KEEP = _option(
    "Keep cases with new edges only, or with new transitions too.",
    metavar="edges|transitions",
    case_sensitive=False,
)
_FRONTIER = _option("Build at once on cases that reach new code.", "--frontier/--no-frontier")
_COMPARISONS = _option(
    "Learn words and numbers from what the server compares.", "--comparisons/--no-comparisons"
)
_ADAPTIVE = _option("Give more time to what has lately found more.", "--adaptive/--no-adaptive")
_TRIM = _option("Shorten the cases that reach new code.", "--trim/--no-trim")
_LONG_ROUNDS = _option(
    "Stay at each snapshot until it has paid for itself.", "--long-rounds/--no-long-rounds"
)
_VARIANT = _option(
    "AFLNetLegion's two selectors at once.", metavar="uu|ur|rr", case_sensitive=False
)
_EXPLORATION = _option("UCT's constant. Default: 0.0025.", min=0, max=1000, metavar="X")
_MUTATE_REST = _option(
    "In the tree, mutate all that follows the prefix, or the next request.",
    "--mutate-rest/--mutate-next",
)
_PRIORITIES = _option(
    "SATFuzz's table of states: sound (the default) or literal.",
    metavar="NAME",
    case_sensitive=False,
)
_FILTER = _option("Drop mutants that a learned model takes for invalid.", "--filter/--no-filter")
_HIDDEN_SIZE = _option("Of the filter's model. Default: 4.", min=1, max=256, metavar="N")


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    method: Annotated[Method | None, _METHOD] = None
    state_selector: Annotated[StateSelector | None, _STATES] = None
    seed_selector: Annotated[SeedSelector | None, _SEEDS] = None
    mutator: Annotated[MutatorKind | None, _MUTATOR] = None
    keep: Annotated[Keep | None, _KEEP] = None
    frontier: Annotated[bool | None, _FRONTIER] = None
    comparisons: Annotated[bool | None, _COMPARISONS] = None
    adaptive: Annotated[bool | None, _ADAPTIVE] = None
    trim: Annotated[bool | None, _TRIM] = None
    long_rounds: Annotated[bool | None, _LONG_ROUNDS] = None
    variant: Annotated[Variant | None, _VARIANT] = None
    exploration: Annotated[float | None, _EXPLORATION] = None
    mutate_rest: Annotated[bool | None, _MUTATE_REST] = None
    priorities: Annotated[PriorityTable | None, _PRIORITIES] = None
    filter: Annotated[bool | None, _FILTER] = None
    hidden_size: Annotated[int | None, _HIDDEN_SIZE] = None

    def applied_to(self, search: Search) -> Search:
        return search.changed(**vars(self))

    def over(self, file: "SearchOptions") -> Search:
        """Flags win, and a method among them sets aside the parts that the file gave another."""
        if self.method and file.method not in (None, self.method):
            file = SearchOptions()
        given = {name: flag for name, flag in vars(self).items() if flag is not None}
        if self.variant:
            file = replace(file, state_selector=None, seed_selector=None)
        elif file.variant and (self.state_selector or self.seed_selector):
            states, seeds = VARIANTS[file.variant]
            file = replace(file, variant=None, state_selector=states, seed_selector=seeds)
        return replace(file, **given).applied_to(Search())
