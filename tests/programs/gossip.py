"""A server that repeats each line in its reply and its output, and aborts on BOOM."""

import os
import socket

listener = socket.create_server(("127.0.0.1", 4242))
while True:
    client, _ = listener.accept()
    with client, client.makefile("rb") as lines:
        client.sendall(b"220 hello\r\n")
        for line in lines:
            os.write(2, line.partition(b" ")[2])
            if line.startswith(b"BOOM"):
                os.abort()
            client.sendall(b"200 " + line)
