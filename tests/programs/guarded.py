"""A server whose secrets are each behind another kind of comparison."""

import asyncio
import socketserver
import sys

PLANS = {"platinum": 3}


class Tools:
    def do_rewind(self):
        pass


def answer(verb, word):
    if verb == "EQUAL" and word == "sesame":
        raise OverflowError(word)
    if verb == "IN" and word in ("alpha", "omega"):
        return "201 found"
    if verb == "WITHIN" and "needle" in word:
        return "202 found"
    if verb == "ENDS" and (word.startswith("pre-") or word.endswith((".gz", ".zip"))):
        return "203 found"
    if verb == "TABLE" and PLANS.get(word):
        return "204 found"
    if verb == "NUMBER" and word.isdecimal() and int(word[:9]) == 731942:
        return "205 found"
    if verb == "CALL" and hasattr(Tools(), f"do_{word}"):
        return "206 found"
    match verb, word:
        case "MATCH", "north":
            return "207 found"
    return "500 no"


def never_called():
    return "599 never"


def reply_to(line):
    verb, _, word = line.decode("latin-1").strip().partition(" ")
    return f"{answer(verb, word)}\r\n".encode()


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            self.wfile.write(reply_to(line))


async def handle(reader, writer):
    async for line in reader:
        writer.write(reply_to(line))
    writer.close()


async def serve():
    await (await asyncio.start_server(handle, "127.0.0.1", 7000)).serve_forever()


if "asyncio" in sys.argv:
    asyncio.run(serve())
socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Handler).serve_forever()
