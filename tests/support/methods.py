from backtalk._model.outcome import Exchange, Outcome, Verdict
from backtalk._model.roles import Seed
from backtalk._model.settings.search import Method, Search
from backtalk._search.methods.build import build_parts
from tests.support import PROTOCOLS, case


def seed(id, *replies, is_final=False, request="NOOP", **flags):
    """The greeting's states, then each request's, with spaces between them."""
    states = tuple(tuple(each.split()) for each in replies)
    return Seed(id, case(*[request] * (len(replies) - 1)), states, is_final, **flags)


def outcome(*replies):
    return Outcome(Verdict.OK, [Exchange("", b"", b"", tuple(each.split())) for each in replies])


def scheduler_with(method, *seeds, protocol="ftp", **options):
    search = Search().changed(method=Method(method), **options)
    scheduler = build_parts(search, PROTOCOLS[protocol], ()).scheduler
    for each in seeds:
        scheduler.add(each, None)
    return scheduler


def places(scheduler, rng, rounds):
    """The (seed, prefix length) of each of the next choices."""
    choices = (scheduler.choose(rng) for _ in range(rounds))
    return [(choice.seed.id, choice.start) for choice in choices]
