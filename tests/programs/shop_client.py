"""Real clients of shop.py. Each prints what its library made of the replies."""

import sys


def with_websockets():
    from websockets.sync.client import connect

    with connect("ws://127.0.0.1:8080/live") as socket:
        for message in (['{"watch": {"chan', 'nel": "prices"}}'], '{"next": 1}', bytes(range(200))):
            socket.send(message)
            print("TEXT" if isinstance(socket.recv(), str) else "BINARY")
        socket.ping(b"there?").wait()
        print("PONG")
    print("CLOSE", socket.close_code)


def with_grpc():
    import grpc
    from google.protobuf.type_pb2 import Enum, EnumValue
    from google.protobuf.wrappers_pb2 import StringValue

    def call(action, token, user="", **item):
        method = channel.unary_unary(
            f"/Shop/{action}", Enum.SerializeToString, StringValue.FromString
        )
        request = Enum(name=user, enumvalue=[EnumValue(**item)])
        try:
            reply = method(request, metadata=[("authorization", f"Bearer {token}")] * bool(token))
        except grpc.RpcError as error:
            return print("gRPC", error.code().name)
        print("gRPC OK")
        return reply.value

    with grpc.insecure_channel("127.0.0.1:8080", [("grpc.enable_http_proxy", 0)]) as channel:
        call("Checkout", "")
        token = call("Login", "", "tester", name="secret")
        call("Add", token, name="apple", number=3)
        call("Redeem", token, name="WELCOME")
        call("Checkout", token)
        call("Refund", token)


globals()[f"with_{sys.argv[1]}"]()
