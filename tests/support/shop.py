"""Recording the shop of tests/programs with a real client."""

import shlex
import sys

from tests.support import PROGRAMS, target_for
from tests.support.traffic import record_traffic


def shop_for(client):
    return [sys.executable, str(PROGRAMS / "shop.py"), "grpc" if client == "grpc" else "aiohttp"]


def record_shop(folder, client):
    command = shlex.join([sys.executable, str(PROGRAMS / "shop_client.py"), client])
    return record_traffic(folder, shop_for(client), command, 8080)


def shop_target(folder, client, protocol):
    program, *arguments = shop_for(client)
    return target_for(program, folder, *arguments, protocol=protocol.name)
