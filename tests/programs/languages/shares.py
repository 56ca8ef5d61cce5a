"""A server on the library that its argument names. Without the line marked "mends" it has a bug."""

import asyncio
import logging
import sys


def share(text):
    people = int(text) if text.strip().isdigit() and len(text) < 9 else 1
    people = people or 1  # mends share
    return str(100 // people)


def on_aiohttp():
    from aiohttp import web

    async def post(request):
        return web.Response(text=share(await request.read()))

    app = web.Application()
    app.add_routes([web.post("/", post)])
    web.run_app(app, host="127.0.0.1", port=8080)


def on_flask():
    import flask

    app = flask.Flask(__name__)
    app.post("/")(lambda: share(flask.request.get_data()))
    app.run(port=8080)


def on_uvicorn():
    import uvicorn

    async def app(scope, receive, send):
        body = share((await receive()).get("body", b"")).encode()
        headers = [(b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    uvicorn.run(app, port=8080, lifespan="off")


def on_aiosmtpd():
    from aiosmtpd.smtp import SMTP

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            return f"250 {share(envelope.content)}"

    loop = asyncio.new_event_loop()
    listening = loop.create_server(lambda: SMTP(Handler(), hostname="t"), "127.0.0.1", 2525)
    loop.run_until_complete(listening)
    loop.run_forever()


def on_asyncio():
    async def serve(reader, writer):
        writer.write(b"220 ready\r\n")
        while data := await reader.read(1000):
            writer.write(f"200 {share(data)}\r\n".encode())
            await writer.drain()
        writer.close()

    loop = asyncio.new_event_loop()
    loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 7000))
    loop.run_forever()


logging.basicConfig(level=logging.INFO)
globals()[f"on_{sys.argv[1]}"]()
