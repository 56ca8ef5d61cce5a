"""The built-in protocols, each on each of its transports."""

from tests.support import PROTOCOLS

VARIANTS = [each.over(transport) for each in PROTOCOLS.values() for transport in each.transports]
WITH_SEEDS = [each for each in VARIANTS if each.seeds]
