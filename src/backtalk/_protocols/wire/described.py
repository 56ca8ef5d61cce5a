"""A protocol whose seeds and sample requests all come from its description."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

from backtalk._model.protocol import Protocol
from backtalk._protocols.describe.description import Description


class DescribedProtocol(Protocol):
    seed_names: Sequence[str]
    """For each seed, the names of its requests, with spaces between them."""

    @abstractmethod
    def _own_description(self) -> Description: ...

    @cached_property
    def seeds(self) -> Sequence[Sequence[bytes]]:  # type: ignore[override]
        render = self._own_description().render
        return [list(map(render, names.split())) for names in self.seed_names]

    @cached_property
    def sample_requests(self) -> Sequence[bytes]:  # type: ignore[override]
        return self._own_description().samples
