"""A line server that logs to the file that its argument names. A late one is opened by a client."""

import socketserver
import sys
from functools import cache
from pathlib import Path


@cache
def log():
    Path(sys.argv[1]).parent.mkdir(exist_ok=True)
    return open(sys.argv[1], "w", buffering=1)


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            verb, _, argument = line.decode(errors="replace").strip().partition(" ")
            sys.stderr = log()
            print("got", verb.lower(), file=sys.stderr)
            if verb == "NUMBER":
                int(argument)
            if verb == "COPY":
                Path("copy.log").write_bytes(Path("old.log").read_bytes())
            if verb == "MOVE":
                Path("old.log").rename("older.log")
            self.wfile.write(b"200 done\r\n")


class Server(socketserver.TCPServer):
    allow_reuse_address = True


def main():
    if "late" not in sys.argv[1]:
        log()
    Server(("127.0.0.1", 7000), Handler).serve_forever()


if __name__ == "__main__":
    main()
