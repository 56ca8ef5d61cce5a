"""A server inside TLS, or after STARTTLS, that accepts every line.

Usage: tls_lines.py FOLDER START DEMAND. FOLDER has its keys, START is `at-once` or `upgrade`, and
DEMAND is `nothing`, `cbc` or `certificate`. With a fourth argument, each client has a thread.
"""

import socket
import ssl
import sys
from contextlib import suppress
from threading import Thread

folder, start, demand, *has_threads = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(f"{folder}/cert.pem", f"{folder}/key.pem")
if demand == "cbc":
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("ECDHE+AES256+SHA384")
elif demand == "certificate":
    context.verify_mode = ssl.CERT_REQUIRED


def serve(client):
    with suppress(OSError):
        if start == "at-once":
            client = context.wrap_socket(client, server_side=True)
        client.sendall(b"220 ready\r\n")
        while line := client.recv(4096):
            if line.startswith(b"STARTTLS"):
                client.sendall(b"220 go on\r\n")
                client = context.wrap_socket(client, server_side=True)
            else:
                client.sendall(b"250 done\r\n")
    client.close()


listener = socket.create_server(("127.0.0.1", 2525))
while True:
    thread = Thread(target=serve, args=listener.accept()[:1])
    (thread.start if has_threads else thread.run)()
