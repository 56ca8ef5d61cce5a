"""What a campaign writes where there is no terminal."""

from backtalk._cli.views import live
from backtalk._model.events import Phase


def test_a_long_step_that_sends_no_event_is_still_told_of(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(live, "monotonic", lambda: now)
    with live.following("server") as observer:
        observer.on_event(Phase("confirming finding 1"))
        for _ in range(15):
            now += 1
            assert not observer.should_stop()
    assert capsys.readouterr().err.count("confirming finding 1") == 2
