"""Why a campaign reaches no more code, in words, for the terminal, JSON and the report."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from backtalk._model.outcome import Location, Outcome, Verdict
from backtalk._model.text import counted, printable
from backtalk._report.conversation import TERMINAL, Line, conversation_lines
from backtalk._report.coverage.explain.survey import (
    Blocker,
    Condition,
    Handler,
    Origin,
    Survey,
    Value,
)
from backtalk._report.coverage.figures import Share
from backtalk._report.masked_reader import MaskedReader
from backtalk._report.refusals import Advice, advice_from_replies
from backtalk._report.source_files import SourceFiles, short_paths
from backtalk._triage.masking import NO_MASK, Mask

_LEAST_HASH, _LEAST_SHORT_HASH, _MANY_VALUES = 1 << 16, 1 << 10, 16
_LEAST_HEX = 1 << 16
_NAMED = 8
_LONGEST_NAME = 2000
_PARAMETERS = re.compile(r"(?<![.,(\s])(?<!^)(?<!operator)\((?:[^()]|\([^()]*\))*\)( const)?$")
_TEMPLATE_ARGUMENTS = re.compile(r"(?<=\w)(?<!operator)<[^<>]*>")
# The results of these depend on their arguments, and those of the other imports on the system.
_READS_INPUT = re.compile(r"_*(str|mem|ato|isoc|ctype|sscanf|to(upp|low)er|inet_|v?snprintf)|_Z")


class Cause(StrEnum):
    SETTING = "setting"
    TOKEN = "token"
    COMPUTED = "computed"
    SYSTEM = "system"
    FIXED = "fixed"
    SWITCH = "switch"
    START = "start"
    UNKNOWN = "unknown"


_HINTS = {
    Cause.SETTING: "No request changes this, so it may be a setting. Try another configuration.",
    Cause.TOKEN: "Requests decide this. Add the token to a dictionary, or to a seed.",
    Cause.COMPUTED: "The value looks like a hash, which mutation will not guess."
    " Add a seed that passes.",
    Cause.SYSTEM: "The system decides this. It may take an error, or other files or users.",
    Cause.FIXED: "No case has changed this. It may take a setting, an error, or a new seed.",
    Cause.SWITCH: "Some cases of this switch are never taken. Add seeds for them.",
    Cause.START: "The command line or the configuration decides this, as the server starts.",
    Cause.UNKNOWN: "Add a seed that takes this branch, or check whether a setting rules it out.",
}


class NearestCase(NamedTuple):
    id: int
    steps: int
    """How many of its steps it takes to reach the branch."""
    conversation: list[Line]
    request: str
    """The last of them."""


@dataclass(frozen=True, kw_only=True)
class BlockerText:
    """Each string is one printable line, and masked."""

    blocker: Blocker
    where: str
    source: str
    behind: str
    strings: str
    needs: str
    saw: str
    token: str
    """As a dictionary has it."""
    nearest: NearestCase | None
    cause: Cause

    @property
    def hint(self) -> str:
        return _HINTS[self.cause]

    @property
    def fields(self) -> dict[str, str]:
        nearest = self.nearest
        case = nearest and f"case {nearest.id}, " + (
            f"at step {nearest.steps}: {nearest.request}" if nearest.steps else "with no request"
        )
        fields = {
            "behind": self.behind,
            "strings": self.strings,
            "needs": self.needs,
            "saw": self.saw,
            "nearest": case,
        }
        return {name: text for name, text in (fields | {"hint": self.hint}).items() if text}


class HandlerText(NamedTuple):
    handler: Handler
    name: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Explanation:
    survey: Survey
    shares: dict[str, Share]
    """By what they count, in the plural."""
    blockers: list[BlockerText]
    handlers: list[HandlerText]
    at_start: list[BlockerText]
    advice: list[Advice]

    @property
    def summary(self) -> str:
        listed = ", ".join(
            f"{share.covered:,} of {share.total:,} {name} ({share.percent:.0f}%)"
            for name, share in self.shares.items()
        )
        return listed and f"The corpus of {counted(self.survey.cases, 'case')} reaches {listed}."


def explanation_of(store: MaskedReader, survey: Survey, most: int) -> Explanation:
    """With the first `most` blockers."""
    sources = SourceFiles(survey.sources, store.mask.data)
    paths = short_paths({*(f.path for f in survey.files), *(b.place.file for b in survey.blockers)})
    texts = [_text_of(each, paths, sources, store.mask) for each in survey.blockers]
    blockers = [each for each in texts if each.nearest][:most]
    handlers = [_handler_text(each, paths, store.mask) for each in survey.handlers[:most]]
    functions = [each for file in survey.files for each in file.functions]
    shares = {
        f"{unit}s": Share.sum(Share(f.reached, f.total) for f in survey.files if f.unit == unit)
        for unit in ("line", "block")
    } | {"functions": Share.of(each.reached for each in functions)}
    if not survey.files:  # the campaign's own count is all that there is
        shares = {f"{e.unit}s": Share(e.reached, e.total) for e in store.status().coverage}
    return Explanation(
        survey=survey,
        shares={name: share for name, share in shares.items() if share.total},
        blockers=blockers,
        handlers=handlers,
        at_start=[each for each in texts if not each.nearest],
        advice=[*advice_from_replies(store), *_advice_from(blockers), *_advice_on(handlers)],
    )


def _text_of(
    blocker: Blocker, paths: Mapping[str, str], sources: SourceFiles, mask: Mask
) -> BlockerText:
    place, condition, first = blocker.place, blocker.condition, blocker.first_missed
    behind = counted(blocker.size, blocker.unit)
    if first:
        file = "line " if first.file == place.file else f"{paths.get(first.file, first.file)}:"
        behind += f" from {file}{first.line}"
    if blocker.functions:
        behind += f", with {', '.join(map(short_function, blocker.functions))}"
    values = _Values(condition, mask) if condition and condition.pairs else None
    token = values.token if values else ""
    return BlockerText(
        blocker=blocker,
        where=printable(short_place(place, paths)),
        source=sources.lines(place.file, [place.line]).get(place.line, "").strip(),
        behind=printable(behind),
        strings=printable(", ".join(f'"{mask.text(each)}"' for each in blocker.strings)),
        needs=printable(values.needs) if values else "",
        saw=printable(values.saw) if values else "",
        token=token,
        nearest=_nearest(blocker, mask),
        cause=_cause(blocker, bool(token)),
    )


def _handler_text(handler: Handler, paths: Mapping[str, str], mask: Mask) -> HandlerText:
    name = printable(mask.text(handler.name))
    text = f"{short_place(handler.place, paths)}: {counted(handler.size, handler.unit)}"
    return HandlerText(handler, name, printable(text) + f', listed as "{name}"' * bool(name))


def short_function(name: str) -> str:
    """Without the parameters and template arguments of C++, and the hash of Rust."""
    name = re.sub(r"::h[0-9a-f]{16}$|\(anonymous namespace\)::", "", name[:_LONGEST_NAME])
    name, count = _PARAMETERS.sub("", name), 1
    while count:
        name, count = _TEMPLATE_ARGUMENTS.subn("", name)
    return name


def short_place(place: Location, paths: Mapping[str, str]) -> str:
    file = paths.get(place.file, place.file)
    return str(place._replace(function=short_function(place.function), file=file))


def _nearest(blocker: Blocker, mask: Mask) -> NearestCase | None:
    if blocker.case_id is None:
        return None
    exchanges = mask.outcome(Outcome(Verdict.OK, list(blocker.exchanges))).exchanges
    lines = list(conversation_lines(exchanges, TERMINAL))
    earlier = len(list(conversation_lines(exchanges[:-1], TERMINAL)))
    request = next((each.text for each in lines[earlier:] if each.role != "reply"), "")
    steps = max(0, len(exchanges) - 1)
    return NearestCase(blocker.case_id, steps, lines, re.sub(r"^\d*> ", "", request))


def _cause(blocker: Blocker, has_token: bool) -> Cause:
    condition = blocker.condition
    if blocker.case_id is None:
        return Cause.START
    if not (condition and condition.pairs):
        return Cause.SWITCH if blocker.is_switch else Cause.UNKNOWN
    if has_token:
        return Cause.TOKEN
    if condition.origin is Origin.IMPORT and not _READS_INPUT.match(condition.name):
        return Cause.SETTING if condition.name.endswith("getenv") else Cause.SYSTEM
    if condition.distinct == 1:
        is_named = condition.origin is Origin.CALL and condition.argument
        return Cause.SETTING if is_named or condition.origin is Origin.VARIABLE else Cause.FIXED
    return Cause.COMPUTED if _seems_hashed(condition) else Cause.UNKNOWN


def _seems_hashed(condition: Condition) -> bool:
    """Large numbers must be equal. Those of 16 bits may be flags, unless there are many."""
    sizes = [abs(int.from_bytes(v.data, "little", signed=True)) for p in condition.pairs for v in p]
    least = _LEAST_SHORT_HASH if condition.distinct >= _MANY_VALUES else _LEAST_HASH
    is_large = sizes[1] >= least and 2 * sum(each >= least for each in sizes[::2]) >= len(sizes) / 2
    return condition.relation == "==" and not condition.is_text and is_large


def _subject(condition: Condition) -> str:
    name = short_function(condition.name)
    if condition.origin in (Origin.CALL, Origin.IMPORT):
        argument = f'"{condition.argument}"' if condition.argument else ""
        return f"{name}({argument})" if name else f"function({argument})"
    return name or ("a global" if condition.origin is Origin.VARIABLE else "x")


class _Values:
    def __init__(self, condition: Condition, mask: Mask) -> None:
        self._condition, self._mask = condition, mask

    def _masked(self, data: bytes) -> bytes:
        """As in a request, since an operand may be only a short piece of a password."""
        text = self._mask.label(data.decode(errors="surrogateescape"))
        return text.encode(errors="surrogateescape")

    def _shown(self, value: Value) -> str:
        masked, condition = self._masked(value.data), self._condition
        if condition.is_text:
            is_hidden = value.is_private and self._mask is not NO_MASK
            return f'"{printable(b"*" * len(masked) if is_hidden else masked)}"'
        if masked != value.data:
            return "0x" + "**" * len(masked)
        number = int.from_bytes(value.data, "little", signed=True)
        if 0 <= number < _LEAST_HEX or (condition.is_signed and -_LEAST_HEX < number < 0):
            return str(number)
        return hex(int.from_bytes(value.data, "little"))

    @property
    def needs(self) -> str:
        condition = self._condition
        right = self._shown(condition.pairs[0][1]) if condition.is_right_fixed else "y"
        return f"{self._mask.text(_subject(condition))} {condition.relation} {right}"

    @property
    def saw(self) -> str:
        condition = self._condition
        shown = ", ".join(
            self._shown(a) if condition.is_right_fixed else f"({self._shown(a)}, {self._shown(b)})"
            for a, b in condition.pairs
        )
        if more := condition.distinct - len(condition.pairs):
            shown += f" and {more:,} more"
        return (
            f"{'only ' * (condition.distinct == 1)}{shown}, in {counted(condition.cases, 'case')}"
        )

    @property
    def token(self) -> str:
        token = self._condition.token
        if not token or self._masked(token) != token:
            return ""
        plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\x{b:02x}" for b in token)
        return f'"{"".join(plain)}"'


def _advice_from(blockers: list[BlockerText]) -> Iterator[Advice]:
    def having(cause: Cause) -> list[BlockerText]:
        return [each for each in blockers if each.cause is cause][:_NAMED]

    if settings := having(Cause.SETTING):
        listed = "; ".join(dict.fromkeys(map(_setting, settings)))
        yield Advice(
            Cause.SETTING,
            f"The configuration may turn off {_amount(settings)}. Find the settings that these"
            f" depend on, and fuzz with them changed: {listed}.",
        )
    if tokens := having(Cause.TOKEN):
        listed = " ".join(dict.fromkeys(each.token for each in tokens))
        yield Advice(
            Cause.TOKEN,
            f"Requests are compared with tokens that guard {_amount(tokens)}. Write these in a"
            f" file, one a line, and give it to -x: {listed}",
        )
    if computed := having(Cause.COMPUTED):
        yield Advice(
            Cause.COMPUTED,
            f"A hash or a checksum may guard {_amount(computed)}. Add a seed that passes each of"
            f" these checks: {'; '.join(each.where for each in computed)}.",
        )


def _advice_on(handlers: list[HandlerText]) -> Iterator[Advice]:
    if names := " ".join(dict.fromkeys(f'"{each.name}"' for each in handlers if each.name)):
        yield Advice(
            "handler",
            f"The server's tables have names whose handlers never run: {names}. For a request, add"
            " a seed that makes it. For a setting, add it to the configuration.",
        )


def _setting(text: BlockerText) -> str:
    subject = text.needs.rpartition(
        f" {text.blocker.condition and text.blocker.condition.relation} "
    )
    name = re.sub(r"^(\w+)(\+\d+|->).*", r"a field of \1", subject[0])
    return f"{name} in {text.where}"


def _amount(blockers: list[BlockerText]) -> str:
    units = dict.fromkeys(each.blocker.unit for each in blockers)
    sizes = {u: sum(e.blocker.size for e in blockers if e.blocker.unit == u) for u in units}
    return " and ".join(counted(size, unit) for unit, size in sizes.items())


def as_json(explanation: Explanation) -> dict[str, object]:
    def of_blocker(text: BlockerText) -> dict[str, object]:
        blocker, first, nearest = text.blocker, text.blocker.first_missed, text.nearest
        return {
            **blocker.place._asdict(),
            "source": text.source,
            "unreached": blocker.size,
            "unit": blocker.unit,
            "first_unreached": first and {"file": first.file, "line": first.line},
            "functions": blocker.functions,
            **{
                name: getattr(text, name)
                for name in ("strings", "needs", "saw", "token", "cause", "hint")
            },
            "nearest_case": nearest
            and nearest._asdict() | {"conversation": [each.text for each in nearest.conversation]},
        }

    survey = explanation.survey
    return {
        "cases": survey.cases,
        "coverage": {name: share._asdict() for name, share in explanation.shares.items()},
        "blockers": list(map(of_blocker, explanation.blockers)),
        "handlers": [
            {**each.place._asdict(), "unreached": each.size, "unit": each.unit, "name": name}
            for each, name, _ in explanation.handlers
        ],
        "blockers_at_start": list(map(of_blocker, explanation.at_start)),
        "advice": [each._asdict() for each in explanation.advice],
        "limit": survey.limit,
        "files": [
            {name: getattr(file, name) for name in ("path", "unit", "reached", "total")}
            for file in sorted(survey.files, key=lambda each: each.reached - each.total)
        ],
    }
