"""Plays a protocol's built-in seeds to a server on loopback, and prints each request's states."""

import json
import socket
import sys

from backtalk._model.credentials import Login
from backtalk._model.settings.target import Transport
from backtalk._protocols.registry import builtin_protocol


def listen(connection, dialogue):
    states = []
    while dialogue.awaits_reply and (data := connection.recv(1 << 16)):
        states += dialogue.receive(data)
    return states + dialogue.pause(closed=False)


def connect(protocol, port):
    kind = socket.SOCK_DGRAM if protocol.transport is Transport.UDP else socket.SOCK_STREAM
    connection = socket.socket(type=kind)
    # A request that wrongly awaits a reply ends in a timeout.
    connection.settimeout(20)
    connection.connect(("127.0.0.1", port))
    return connection


def play(protocol, port, seed):
    dialogue, connection = protocol.start(), connect(protocol, port)
    listen(connection, dialogue)
    for step in protocol.case_of(seed):
        label, data = dialogue.send(step.message)
        connection.sendall(data)
        yield label, listen(connection, dialogue)
        if protocol.reconnects:
            connection.close()
            connection = connect(protocol, port)
            dialogue.reconnected()
    connection.close()


if __name__ == "__main__":
    name, transport, port, *login = sys.argv[1:]
    protocol = builtin_protocol(name).over(Transport(transport))
    protocol = protocol.with_login(Login.parse(*login)) if login else protocol
    print(json.dumps([each for seed in protocol.seeds for each in play(protocol, int(port), seed)]))
