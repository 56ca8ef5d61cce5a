"""A line server with a thread for each client. Without a line marked "mends", it has a bug."""

import socketserver
import traceback
from urllib.parse import unquote


def get(items, index):
    if not 0 <= index < len(items): return "404 no such item"  # mends get
    return f"200 {items[index]}"


def drop(items):
    if not items: return "404 empty"  # mends drop
    return f"200 {items.pop()}"


def mean(items):
    if not items: return "404 empty"  # mends mean
    return f"200 {sum(items) // len(items)}"


def answer(items, line):
    verb, _, argument = line.partition(" ")
    try:
        number = int(argument or 0)
    except ValueError:
        traceback.print_exc()
        return "501 not a number"
    if verb == "PUT":
        items.append(number % 1000)
        return "201 stored"
    if verb == "GET":
        return get(items, number)
    if verb == "DROP":
        return drop(items)
    return mean(items) if verb == "MEAN" else "500 unknown"


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        items = []
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            text = line.decode(errors="replace").strip()
            print(unquote(text))
            self.wfile.write(f"{answer(items, text)}\r\n".encode())


socketserver.ThreadingTCPServer.allow_reuse_address = True
socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Handler).serve_forever()
