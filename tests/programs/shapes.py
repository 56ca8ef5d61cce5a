"""The service of shapes.c in Python. Usage: shapes.py threads|asyncio [faulty]"""

import ctypes
import sys

ADDRESS = ("127.0.0.1", 4242)


class Session:
    logged_in = False

    def answer(self, line):
        verb, _, word = line.strip().partition(b" ")
        if verb == b"LOGIN":
            self.logged_in = True
            return b"230 done\r\n"
        if verb != b"NAME" or not self.logged_in:
            return b"500 what?\r\n"
        if len(word) > 24 and "faulty" in sys.argv:
            ctypes.string_at(0)
        return b"250 done\r\n"


def serve_with_threads():
    import socketserver

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            session = Session()
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                self.wfile.write(session.answer(line))

    socketserver.ThreadingTCPServer(ADDRESS, Handler).serve_forever()


def serve_with_asyncio():
    import asyncio

    async def handle(reader, writer):
        session = Session()
        writer.write(b"220 ready\r\n")
        async for line in reader:
            await asyncio.create_task(asyncio.sleep(0))  # which needs the running loop
            writer.write(session.answer(line))
        writer.close()

    async def serve():
        await (await asyncio.start_server(handle, *ADDRESS)).serve_forever()

    asyncio.run(serve())


if "asyncio" in sys.argv:
    serve_with_asyncio()
else:
    serve_with_threads()
