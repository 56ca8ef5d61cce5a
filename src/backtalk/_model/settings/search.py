"""How a campaign searches: a method is a preset of parts, each of which can be changed."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Annotated, Any

from backtalk._model.errors import SetupError
from backtalk._model.settings.declaration import Option


class Method(StrEnum):
    AUTO = "auto"
    AFLNET = "aflnet"
    LEGION = "legion"
    SATFUZZ = "satfuzz"
    SPFUZZ = "spfuzz"
    STATELESS = "stateless"


class StateSelector(StrEnum):
    RANDOM = "random"
    ROUND_ROBIN = "round-robin"
    FAVOR = "favor"
    HIGH_PRIORITY = "high-priority"
    LOW_PRIORITY = "low-priority"
    TREE_UCT = "tree-uct"
    TREE_RANDOM = "tree-random"


class SeedSelector(StrEnum):
    RANDOM = "random"
    ROUND_ROBIN = "round-robin"
    FAVOR = "favor"
    UCT = "uct"
    FITTEST_SUFFIX = "fittest-suffix"
    RANDOM_SUFFIX = "random-suffix"
    WORST_SUFFIX = "worst-suffix"


class MutatorKind(StrEnum):
    BACKTALK = "backtalk"
    AFLNET = "aflnet"
    SPFUZZ = "spfuzz"
    SPFUZZ_CONTENT = "spfuzz-content"
    BLOB = "blob"


class Keep(StrEnum):
    EDGES = "edges"
    """A new edge or hit bucket. Where no edge is seen, a new transition."""
    TRANSITIONS = "transitions"
    """Either."""


class PriorityTable(StrEnum):
    SOUND = "sound"
    LITERAL = "literal"


class FilterModel(StrEnum):
    WORDS = "words"
    CHANGES = "changes"
    """SATFuzz's own."""


class Variant(StrEnum):
    """AFLNetLegion's names for a policy for nodes and one for seeds."""

    UU = "uu"
    UR = "ur"
    RR = "rr"


_TREES = StateSelector.TREE_UCT, StateSelector.TREE_RANDOM
_TREE_SEEDS = SeedSelector.UCT, SeedSelector.RANDOM
_SUFFIXES = SeedSelector.FITTEST_SUFFIX, SeedSelector.RANDOM_SUFFIX, SeedSelector.WORST_SUFFIX
_BY_PRIORITY = StateSelector.HIGH_PRIORITY, StateSelector.LOW_PRIORITY
VARIANTS = {
    Variant.UU: (StateSelector.TREE_UCT, SeedSelector.UCT),
    Variant.UR: (StateSelector.TREE_UCT, SeedSelector.RANDOM),
    Variant.RR: (StateSelector.TREE_RANDOM, SeedSelector.RANDOM),
}


_search = partial(Option, panel="The search (a method presets the rest)")


@dataclass(frozen=True, kw_only=True)
class SearchShorthand:
    """What is given for a search and not stored, as it stands for other settings."""

    variant: Annotated[Variant | None, _search("AFLNetLegion's two selectors at once.")] = None


@dataclass(frozen=True, kw_only=True)
class Search:
    """The names of the fields are stored in each campaign."""

    method: Annotated[Method, _search("A preset.")] = Method.AUTO
    state_selector: Annotated[StateSelector, _search("How to choose where to fuzz.")] = (
        StateSelector.FAVOR
    )
    seed_selector: Annotated[SeedSelector, _search("How to choose a case that leads there.")] = (
        SeedSelector.FAVOR
    )
    mutator: Annotated[MutatorKind, _search("How to mutate.")] = MutatorKind.BACKTALK
    keep: Annotated[
        Keep, _search("Keep cases with new edges only, or with new transitions too.")
    ] = Keep.TRANSITIONS
    frontier: Annotated[bool, _search("Mutate a case next if it has just reached new code.")] = True
    comparisons: Annotated[
        bool, _search("Learn words and numbers from what the server compares.")
    ] = True
    boundaries: Annotated[
        bool, _search("Try each part of a new request empty, overlong and out of range.")
    ] = True
    adaptive: Annotated[bool, _search("Give more time to what has lately found more.")] = True
    several_clients: Annotated[
        bool, _search("Add connections to cases, and close them in mid-request.")
    ] = True
    trim: Annotated[bool, _search("Shorten the cases that reach new code.")] = False
    long_rounds: Annotated[
        bool, _search("Run more mutants from a snapshot that was slow to take.")
    ] = True
    exploration: Annotated[float, _search("UCT's constant.", least=0, most=1000)] = 0.0025
    mutate_rest: Annotated[
        bool,
        _search(
            "In the tree, mutate all that follows the prefix, and not only the next request.",
            "--mutate-rest/--mutate-next",
        ),
    ] = False
    priorities: Annotated[PriorityTable, _search("SATFuzz's table of states.")] = (
        PriorityTable.SOUND
    )
    filter: Annotated[bool, _search("Drop mutants that a learned model takes for invalid.")] = False
    filter_model: Annotated[
        FilterModel,
        _search("Whether the filter sees a request's words, or only which bytes have changed."),
    ] = FilterModel.WORDS
    hidden_size: Annotated[
        int, _search("The size of the model `changes`, which this implies.", least=1, most=256)
    ] = 4

    @property
    def uses_tree(self) -> bool:
        return self.state_selector in _TREES

    @property
    def uses_suffixes(self) -> bool:
        return self.seed_selector in _SUFFIXES

    @property
    def uses_descriptions(self) -> bool:
        return self.mutator in (MutatorKind.SPFUZZ, MutatorKind.SPFUZZ_CONTENT)

    @property
    def adds_clients(self) -> bool:
        return self.several_clients and self.mutator is MutatorKind.BACKTALK

    @property
    def tries_boundaries(self) -> bool:
        return self.boundaries and self.mutator is MutatorKind.BACKTALK

    @property
    def uses_selectors(self) -> bool:
        """The other mutators bring their own scheduler."""
        return self.mutator in (MutatorKind.BACKTALK, MutatorKind.AFLNET)

    def changed(self, **options: Any) -> "Search":  # noqa: ANN401
        """With those of the options that are not None. A `method` begins anew from its preset."""
        given = {name: value for name, value in options.items() if value is not None}
        search = PRESETS[given.pop("method")] if "method" in given else self
        if variant := given.pop("variant", None):
            if given.keys() & {"state_selector", "seed_selector"}:
                raise SetupError(
                    "--variant sets both --state-selector and --seed-selector.",
                    "Give either --variant or the selectors.",
                )
            given["state_selector"], given["seed_selector"] = VARIANTS[variant]
        implied: dict[str, Any] = {}
        if "hidden_size" in given:
            implied["filter_model"] = FilterModel.CHANGES
        search = replace(search, **implied | given)
        if "seed_selector" not in given and not _selectors_fit(search):
            usual = SeedSelector.UCT if search.uses_tree else SeedSelector.FAVOR
            search = replace(search, seed_selector=usual)
        _refuse_idle_options(search, set(given))
        _refuse_misfits(search)
        return search


_PAPERS = Search(
    mutator=MutatorKind.AFLNET,
    frontier=False,
    comparisons=False,
    boundaries=False,
    adaptive=False,
    several_clients=False,
    long_rounds=False,
)
PRESETS = {
    Method.AUTO: Search(),
    Method.AFLNET: replace(_PAPERS, method=Method.AFLNET),
    Method.LEGION: replace(
        _PAPERS,
        method=Method.LEGION,
        state_selector=StateSelector.TREE_UCT,
        seed_selector=SeedSelector.UCT,
        keep=Keep.EDGES,
    ),
    Method.SATFUZZ: replace(
        _PAPERS,
        method=Method.SATFUZZ,
        state_selector=StateSelector.HIGH_PRIORITY,
        seed_selector=SeedSelector.FITTEST_SUFFIX,
        filter=True,
    ),
    Method.SPFUZZ: replace(_PAPERS, method=Method.SPFUZZ, mutator=MutatorKind.SPFUZZ),
    Method.STATELESS: replace(
        _PAPERS, method=Method.STATELESS, mutator=MutatorKind.BLOB, keep=Keep.EDGES
    ),
}


def _selectors_fit(search: Search) -> bool:
    if search.uses_tree:
        return search.seed_selector in _TREE_SEEDS
    return search.seed_selector is not SeedSelector.UCT


def _refuse_misfits(search: Search) -> None:
    if search.mutator is MutatorKind.BLOB and search.frontier:
        raise SetupError(
            "--frontier keeps the start of a case, and --mutator blob would not.",
            "Give --method stateless, or --no-frontier.",
        )
    if not search.uses_selectors:
        return
    if not _selectors_fit(search):
        raise SetupError(
            f"--seed-selector {search.seed_selector} does not go with --state-selector"
            f" {search.state_selector}.",
            "In the tree, seeds are selected by uct or random."
            if search.uses_tree
            else "Only the tree selects seeds by uct: give --state-selector tree-uct.",
        )
    if search.uses_suffixes and search.mutator is not MutatorKind.AFLNET:
        raise SetupError(
            f"--seed-selector {search.seed_selector} picks a suffix, which --mutator"
            f" {search.mutator} would not keep.",
            "Give --mutator aflnet, or --seed-selector favor.",
        )


def _refuse_idle_options(search: Search, given: set[str]) -> None:
    selects = search.uses_selectors
    own = "SPFuzz" if search.uses_descriptions else search.mutator
    selecting = f"--mutator backtalk or aflnet ({own} selects for itself)"
    by_uct = search.state_selector is StateSelector.TREE_UCT
    by_uct |= search.seed_selector is SeedSelector.UCT
    needs = {
        "state_selector": (selects, selecting),
        "seed_selector": (selects, selecting),
        "exploration": (selects and by_uct, "selection by UCT, as in --method legion"),
        "mutate_rest": (
            search.uses_tree and search.mutator is MutatorKind.AFLNET,
            "the tree and --mutator aflnet, as in --method legion",
        ),
        "priorities": (
            selects and (search.state_selector in _BY_PRIORITY or search.uses_suffixes),
            "selection by priority or suffix, as in --method satfuzz",
        ),
        "adaptive": (
            search.mutator is MutatorKind.BACKTALK or search.frontier or search.comparisons,
            "--mutator backtalk, --frontier or --comparisons",
        ),
        "boundaries": (search.mutator is MutatorKind.BACKTALK, "--mutator backtalk"),
        "several_clients": (search.mutator is MutatorKind.BACKTALK, "--mutator backtalk"),
        "filter_model": (search.filter, "--filter"),
        "hidden_size": (
            search.filter and search.filter_model is FilterModel.CHANGES,
            "--filter and --filter-model changes",
        ),
    }
    for name, (has_effect, needed) in needs.items():
        if name in given and not has_effect and getattr(search, name) is not False:
            raise SetupError(
                f"--{name.replace('_', '-')} has no effect without {needed}.",
                "Leave it out, or add that.",
            )
