"""Writing cases of several connections."""

from backtalk._model.case import Closing, Connect, Disconnect, Message, Reconnect, Send


def steps(*rows):
    """A row is `1 open`, `0 close`, `0 half-close`, `0 reset`, `reconnect` or `1 REQUEST`."""
    return tuple(map(_step, rows))


def _step(row):
    if row == "reconnect":
        return Reconnect()
    number, text = int(row[0]), row[2:]
    if text == "open":
        return Connect(number)
    if text in set(Closing):
        return Disconnect(number, Closing(text))
    return Send(Message.of(text.encode() + b"\r\n"), number)
