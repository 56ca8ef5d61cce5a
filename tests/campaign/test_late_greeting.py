import sys

import pytest

from tests.support.remote_hosts import Bench

pytestmark = pytest.mark.live

SERVER = """
import itertools, socket, time
listener = socket.create_server(("127.0.0.1", 4242))
print("listening", flush=True)
for number in itertools.count():
    with listener.accept()[0] as client:
        time.sleep(0.3 * (number % 2))
        try:
            client.sendall(b"welcome\\n")
            client.recv(99)
            client.sendall(b"fine\\n")
        except OSError:
            pass
"""


def test_a_late_greeting_is_not_taken_for_a_reply(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    (tmp_path / "backtalk.toml").write_text("[protocol]\nstate = '\\w+'\n")
    (tmp_path / "seed").write_text("# backtalk transcript\n> hail\n# backtalk transcript\n> ho\n")
    with Bench(sys.executable, tmp_path, has_device=False) as bench:
        bench.start("server.py")
        shown = bench.backtalk("check", "-i", "seed", "--connect", "127.0.0.1:4242").stdout
    assert shown.count("states: welcome fine") == 2
