"""A shop with planted bugs, on the library that its argument names: aiohttp or grpc.

No recording comes near a bug, and each bug shows only in a later request than that which causes it.
"""

import logging
import secrets
import sys


class Refusal(Exception):
    def __init__(self, status):
        self.status = status


class Cart:
    def __init__(self):
        self.quantities = []
        self.divisor = 1

    def add(self, quantity):
        if type(quantity) is not int:
            raise Refusal(422)
        self.quantities.append(quantity)
        return len(self.quantities)

    def redeem(self, code):
        if code == "WELCOME":
            self.divisor = 2
        elif code == "STAFF50":
            self.divisor = 0
        else:
            raise Refusal(404)
        return True

    def total(self):
        assert sum(self.quantities) >= 0
        return sum(self.quantities) // self.divisor


class Ticker:
    def __init__(self):
        self.channel = ["price", "stock"]

    def answer(self, message):
        match message:
            case {"watch": {"channel": str(name)}}:
                if name == "prices":
                    self.channel = ["price"]
                elif name == "audit-trail":
                    self.channel = []
            case {"next": int()}:
                return {"event": self.channel[0]}
        return {"ok": True}


carts = {}


def log_in(user, password):
    if (user, password) != ("tester", "secret"):
        raise Refusal(403)
    carts[token := secrets.token_hex(8)] = Cart()
    return token


def cart_of(headers):
    if not (cart := carts.get(headers.get("authorization", "").removeprefix("Bearer "))):
        raise Refusal(401)
    return cart


def on_aiohttp():
    from aiohttp import WSMsgType, web

    def route(path, key, action):
        async def post(request):
            try:
                body = await request.json()
            except Exception:
                body = None
            try:
                if not isinstance(body, dict):
                    raise Refusal(400)
                return web.json_response({key: action(request.headers, body)})
            except Refusal as refusal:
                return web.Response(status=refusal.status)

        return web.post(path, post)

    async def live(request):
        socket, ticker = web.WebSocketResponse(), Ticker()
        await socket.prepare(request)
        async for message in socket:
            if message.type is WSMsgType.BINARY:
                await socket.send_bytes(message.data)
            elif message.type is WSMsgType.TEXT:
                try:
                    content = message.json()
                except (ValueError, RecursionError):
                    await socket.close(code=1003)
                else:
                    await socket.send_json(ticker.answer(content))
        return socket

    app = web.Application()
    app.add_routes(
        [
            route(
                "/login", "token", lambda _, body: log_in(body.get("user"), body.get("password"))
            ),
            route("/cart", "items", lambda headers, body: cart_of(headers).add(body.get("qty"))),
            route("/coupon", "ok", lambda headers, body: cart_of(headers).redeem(body.get("code"))),
            route("/checkout", "total", lambda headers, _: cart_of(headers).total()),
            web.get("/live", live),
        ]
    )
    web.run_app(app, host="127.0.0.1", port=8080, print=None)


def on_grpc():
    """The messages are protobuf's own types, so that nothing needs to be generated."""
    from concurrent.futures import ThreadPoolExecutor

    import grpc
    from google.protobuf.type_pb2 import Enum
    from google.protobuf.wrappers_pb2 import StringValue
    from grpc_health.v1 import health, health_pb2_grpc
    from grpc_reflection.v1alpha import reflection

    def method(action):
        def call(request, context):
            try:
                item = request.enumvalue[0] if request.enumvalue else request.enumvalue.add()
                answer = action(dict(context.invocation_metadata()), request.name, item)
            except Refusal as refusal:
                codes = {401: grpc.StatusCode.UNAUTHENTICATED, 404: grpc.StatusCode.NOT_FOUND}
                context.abort(codes.get(refusal.status, grpc.StatusCode.PERMISSION_DENIED), "no")
            return StringValue(value=str(answer))

        return grpc.unary_unary_rpc_method_handler(
            call, Enum.FromString, StringValue.SerializeToString
        )

    methods = {
        "Login": method(lambda _, user, item: log_in(user, item.name)),
        "Add": method(lambda headers, _, item: cart_of(headers).add(item.number)),
        "Redeem": method(lambda headers, _, item: cart_of(headers).redeem(item.name)),
        "Checkout": method(lambda headers, *_: cart_of(headers).total()),
    }
    server = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("Shop", methods)]
    )
    health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
    reflection.enable_server_reflection([health.SERVICE_NAME], server)
    server.add_insecure_port("127.0.0.1:8080")
    server.start()
    server.wait_for_termination()


logging.basicConfig(level=logging.WARNING)
globals()[f"on_{sys.argv[1]}"]()
