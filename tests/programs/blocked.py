"""Has a feature that its configuration turns off, and one behind a hashed word."""

import socketserver
import sys
import zlib

ALLOWS_EXPORT = "--allow-export" in sys.argv


def export_all(argument):
    rows = [argument] * 3
    rows.sort()
    rows.reverse()
    return b" ".join(rows)


def do_rotate():
    return b"rotated"


def answer(request, argument):
    if request == b"EXPORT" and argument:
        argument = argument.strip()
        if ALLOWS_EXPORT:  # configured
            return export_all(argument)
    if zlib.crc32(argument) == 0x7C9F3A51:  # hashed
        argument = argument.upper()
        return argument * 2
    return b""


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            request, _, argument = line.strip().partition(b" ")
            self.wfile.write(b"200 %b\r\n" % answer(request, argument))


socketserver.TCPServer.allow_reuse_address = True
socketserver.TCPServer(("127.0.0.1", 7000), Handler).serve_forever()
