"""Running the fuzzing loop."""

from typing import TYPE_CHECKING

from backtalk._campaign.job import FuzzPlan, Link

if TYPE_CHECKING:
    from backtalk._target.interface import Server


class FuzzJob(FuzzPlan):
    def run(self, server: "Server", link: Link) -> None:
        from backtalk._campaign.loop import Loop

        Loop(self, server, link).run()
