"""The reference executor: a new server for every case."""

import time

from backtalk._model.case import Case, Message, Send
from backtalk._model.outcome import Ending, Outcome, Verdict
from backtalk._model.settings.target import Transport
from backtalk._target.executors.local_player import LocalPlayer
from backtalk._target.server.proc.polling import Polling
from backtalk._target.server.process import ServerLost, ServerProcess, Start

_MAX_PAUSES = 16
_SHARE_TO_STOP_POLLING = 0.05
_SMALLEST_DATAGRAM = (Send(Message.of(b"\n")),)


class RestartExecutor:
    name = "restart"
    keeps_server = forks_server = skips_prefix = False

    def __init__(self, server: ServerProcess, start: Start | None = None) -> None:
        self._server = server
        self._start = start or Start()
        self._has_seen_session = False

    def run(self, case: Case, prefix: int = 0) -> Outcome:
        return self.run_slowly(case, pause_s=0)

    def run_slowly(self, case: Case, pause_s: float) -> Outcome:
        """Pause between steps, so that the server's timers get their turn."""
        outcome, service = self._play(case, pause_s), self._server.service
        if service.goes_on is None and (outcome.exit_status or outcome.ending is Ending.EXITED):
            # No seed has shown whether it is meant to serve more than one client.
            has_datagrams = self._server.addresses[0].transport is Transport.UDP
            self._play(_SMALLEST_DATAGRAM if has_datagrams else (), pause_s=0)
            service.goes_on = bool(service.goes_on)
            if outcome.exit_status and not service.goes_on:
                return self._play(case, pause_s)
        return outcome

    def _play(self, case: Case, pause_s: float) -> Outcome:
        server = self._server
        try:
            server.start(self._start)
            server.memory.reset()
            at_rest, player = set(server.tasks.watched), LocalPlayer(server)
            player.greet()
            if server.polling is None and player.is_spinning:
                server.polling = Polling.WITH_CLIENT if self._polls(player) else Polling.NEVER
                return self._play(case, pause_s)
            if not self._has_seen_session:  # a child may redirect its output for each client
                self._has_seen_session = True
                server.note_programs(server.tasks.watched.keys() - at_rest)
                if server.report_files.become_needed(server.tasks.processes()):
                    player.close()
                    return self._play(case, pause_s)
            for index in range(len(case) + 1):
                if pause_s and index < _MAX_PAUSES:
                    time.sleep(pause_s)
                player.play(case[index : index + 1])
            if server.reply_timeout.is_learning:  # a seed may have made it load a plug-in
                server.build.add_loaded(server.tasks.processes())
            features = player.hang_up()
            if player.is_spinning and self._may_poll(player, case) and self._polls(player):
                return self._play_polling(case, pause_s)
            self._note_survival(player)
            server.tasks.kill(depth=0)
            return player.outcome(features)
        except ServerLost as reason:
            return could_not_run(reason)
        finally:
            server.stop()

    def _may_poll(self, player: LocalPlayer, case: Case) -> bool:
        """Only a seed can show that spinning after a reply is the server's usual way to wait.

        A replay has no seeds, so there any request but the faulty one can show it.
        """
        server, exchanges = self._server, player.client.exchanges
        is_faulty = self._start.untouched and len(exchanges) > len(case)
        is_usual = server.reply_timeout.is_learning and not is_faulty
        return is_usual and not server.polling and bool(exchanges[-1].states)

    def _play_polling(self, case: Case, pause_s: float) -> Outcome:
        """One that never stops sending also ends with its client, but hangs all the same."""
        self._server.polling = Polling.WITH_CLIENT
        if (outcome := self._play(case, pause_s)).ending is Ending.SPINNING:
            self._server.polling = Polling.NEVER
        return outcome

    def _polls(self, player: LocalPlayer) -> bool:
        """Only a server that is polling for a request stops spinning when the client leaves."""
        player.close()
        return self._server.comes_to_rest(_SHARE_TO_STOP_POLLING * self._server.timeout_s)

    def _note_survival(self, player: LocalPlayer) -> None:
        """Once a server is known to serve one client only, no mutant may show otherwise."""
        server, client = self._server, player.client
        is_undecided = server.service.goes_on is None or server.reply_timeout.is_learning
        was_client = len(client.exchanges) > 1 or not client.has_datagrams
        if is_undecided and was_client and not server.service.goes_on and server.awaits_clients():
            server.service.goes_on = True

    def stop(self) -> None:
        self._server.stop()


def could_not_run(reason: Exception) -> Outcome:
    return Outcome(Verdict.COULD_NOT_RUN, [], output=str(reason).encode())
