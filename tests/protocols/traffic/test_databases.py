"""RESP and PostgreSQL between real clients and servers, checked against tshark and the client."""

import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import groupby

import pytest

from backtalk._campaign.findings.reproducer.build import with_echoes_only
from backtalk._campaign.findings.reproducer.player import BAD_REPLY
from backtalk._campaign.findings.reproducer.source import Script
from backtalk._model.case import Send
from backtalk._protocols.builtin.resp.words import commands
from backtalk._protocols.describe.description import steps_of
from backtalk._protocols.registry import builtin_description, protocol_of
from backtalk._target.client.connection import Address
from testbed.examples import STOCK, Example
from testbed.targets import target_of
from tests.support import PROTOCOLS, backtalk, backtalk_json, run_cases
from tests.support.traffic import record_traffic

pytestmark = pytest.mark.servers


def values(traffic, name, direction, field):
    wanted = f"{name} && tcp.{direction}port == {traffic.port}"
    return [each for (row,) in traffic.fields(wanted, field) for each in row.split(",") if each]


REDIS_CLIENT = f"""
cli() {{ {STOCK}/usr/bin/redis-cli --no-raw "$@"; }}
cli --user tester --pass secret --no-auth-warning SET k 'two words'
seq 30000 | cli -x APPEND k
cli GET k | cut -c1-10
cli LPUSH k v
cli GET gone
cli -3 HSET h f v
cli -3 HGETALL h
cli EVAL 'return {{1, {{2, "three"}}}}' 0
cli FROB
"""


def test_redis_cli_with_redis(tmp_path):
    target = target_of(Example("redis"), tmp_path)
    traffic = record_traffic(tmp_path, target.command, REDIS_CLIENT, 6379)
    heard = traffic.heard_by(PROTOCOLS["resp"])
    labels = "AUTH SET APPEND GET LPUSH GET HELLO HSET HELLO HGETALL EVAL FROB"
    assert " ".join(heard.labels) == labels
    words = [next(commands(each)).words for each in heard.requests]
    assert words[1] == [b"SET", b"k", b"two words"]
    assert words[2][2].split() == [b"%d" % n for n in range(1, 30001)]
    assert ", ".join(heard.states) == (
        "+OK, +OK, integer, bulk, -WRONGTYPE, null, map, integer, map, map, array, "
        "-ERR unknown command"
    )
    printed = [line.split()[:2] for line in traffic.client_output.splitlines()]
    assert [" ".join(each) for each in printed] == [
        *("OK", "(integer) 168903", '"two words', "(error) WRONGTYPE", "(nil)", "(integer) 1"),
        *('1# "f"', "1) (integer)", "2) 1)", '2) "three"', "(error) ERR"),
    ]


def test_redis_understands_each_described_command(tmp_path):
    target, description = target_of(Example("redis"), tmp_path), builtin_description("resp")
    protocol = protocol_of(target)
    cases = [
        sum((steps_of(protocol, description, n) for n in way), ()) for way in description.paths
    ]
    outcomes = zip(description.paths, run_cases(target, "fork", cases), strict=True)
    refused = {
        way[-1]: outcome.exchanges[-1].received
        for way, outcome in outcomes
        if [protocol.accepts(each) for each in outcome.exchanges[-1].states] != [True]
    }
    assert set(refused) == {"FCALL_RO"}, refused  # the function does not declare that it only reads


def test_seeds_that_ask_redis_to_fail_are_no_finding(tmp_path):
    (tmp_path / "seed").write_text(
        "DEBUG SEGFAULT\nDEBUG SLEEP 100\nSADD s a\nSRANDMEMBER s -999999999\nSHUTDOWN\nBLPOP l 0\n"
    )
    server = STOCK / "usr/bin/redis-server", "--enable-debug-command", "yes", "--save", ""
    options = "-p", "redis", "-i", "seed", "-o", "out", "--execs", 50, "--seed", 1
    result = backtalk("fuzz", *options, "--", *server, cwd=tmp_path)
    assert "warning" not in result.stderr
    assert backtalk_json("findings", tmp_path / "out") == []


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    return target_of(Example("postgresql"), tmp_path_factory.mktemp("postgresql"))


@pytest.fixture
def postgresql(cluster, tmp_path):
    shutil.copytree(cluster.directory, tmp_path, symlinks=True, dirs_exist_ok=True)
    return replace(cluster, directory=tmp_path)


AWAIT_POSTGRESQL = "until grep -q 'ready to accept' server.log; do sleep 0.05; done"
PSQL = f"""
{AWAIT_POSTGRESQL}
psql() {{ {STOCK}/usr/lib/postgresql/15/bin/psql -X -h 127.0.0.1 -U tester postgres "$@"; }}
seq 9000 | PGPASSWORD=secret psql -c 'CREATE TEMP TABLE t (n int)' -c 'COPY t FROM STDIN' \\
  -c BEGIN -c 'SELECT * FROM t LIMIT 3' -c 'SELECT 1 / 0' -c 'SELEKT' -c ROLLBACK
! PGPASSWORD=wrong psql -c ''
"""
TSHARKS_NAMES = {
    "Startup message": "StartupMessage",
    "SSL request": "SSLRequest",
    "SASLInitialResponse message": "SASLInitialResponse",
    "SASLResponse message": "SASLResponse",
    "Simple query": "Query",
    "Copy data": "CopyData",
    "Copy completion": "CopyDone",
    "Termination": "Terminate",
    "Authentication request": "Authentication",
    "Parameter status": "ParameterStatus",
    "Backend key data": "BackendKeyData",
    "Ready for query": "ReadyForQuery",
    "Command completion": "CommandComplete",
    "CopyIn response": "CopyInResponse",
    "Row description": "RowDescription",
    "Data row": "DataRow",
    "Error": ("ERROR", "FATAL"),
}


def test_psql_with_postgresql(postgresql):
    traffic = record_traffic(postgresql.directory, postgresql.command, PSQL, 5432)
    heard = traffic.heard_by(PROTOCOLS["postgresql"])
    names = values(traffic, "pgsql", "dst", "pgsql.type")
    assert heard.labels == [TSHARKS_NAMES[each] for each in names]
    sizes = [len(each) - (each[0] != 0) for each in heard.requests]
    assert sizes == list(map(int, values(traffic, "pgsql", "dst", "pgsql.length")))
    names = [name for name, _ in groupby(values(traffic, "pgsql", "src", "pgsql.type"))]
    states = [each for each in heard.states if each != "encryption declined"]
    kinds = [next(k for k, v in TSHARKS_NAMES.items() if s.startswith(v)) for s in states]
    assert [kind for kind, _ in groupby(kinds)] == names
    assert values(traffic, "pgsql", "src", "pgsql.code") == ["22012", "42601", "28P01"]
    assert [each for each in states if not PROTOCOLS["postgresql"].accepts(each)] == [
        "ERROR data exception",
        "ERROR syntax error",
        "FATAL invalid password",
    ]
    assert {"ReadyForQuery in transaction", "ReadyForQuery failed"} < set(states)


def test_postgresql_understands_each_described_message(postgresql):
    protocol, description = protocol_of(postgresql), builtin_description("postgresql")
    login = "StartupMessage", "SASLInitialResponse", "SASLResponse"
    names = [*login]
    for way in description.paths:
        if way[:3] == login and way[-1] not in ("Terminate", "Query_replication"):
            names += [*way[3:], "Sync", "Query_rollback", "Query_discard"]
    case = tuple(Send(description.message(name)) for name in names)
    (outcome,) = run_cases(postgresql, "restart", [case])
    exchanges = zip(names, outcome.exchanges[1:], strict=True)
    refused = {n: e.received for n, e in exchanges if not all(map(protocol.accepts, e.states))}
    assert set(refused) == {"CopyFail"}, refused
    assert outcome.path.count("CopyInResponse") == 4


def test_one_seed_logs_in_by_each_method_and_inside_tls(postgresql):
    folder = postgresql.directory
    # SASLprep makes two letters of the ligature, and drops the soft hyphen.
    passwords = dict.fromkeys(("trust", "password", "md5"), "a:b") | {"scram-sha-256": "ﬁ\u00adné"}
    roles = "".join(
        f"SET password_encryption = '{method if method == 'md5' else 'scram-sha-256'}'\n"
        f"CREATE ROLE \"{method}\" LOGIN PASSWORD '{password}'\n"
        for method, password in passwords.items()
    )
    single = ["unshare", "--map-user=1000", postgresql.command[0], "--single", "-D", "data"]
    subprocess.run([*single, "postgres"], cwd=folder, input=roles.encode(), capture_output=True)
    rules = (f"hostssl all {method} 127.0.0.1/32 {method}\n" for method in passwords)
    (folder / "data/pg_hba.conf").write_text("".join(rules))
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout server.key -out server.crt"
    command = f"openssl req -x509 -nodes -subj /CN=localhost {key}".split()
    subprocess.run(command, cwd=folder / "data", check=True, capture_output=True)
    protocol = PROTOCOLS["postgresql"]
    seed = [builtin_description("postgresql").render("SSLRequest"), *protocol.seeds[0][:4]]
    labels = {}
    for method, password in passwords.items():
        command = (*postgresql.command, "--ssl=on")
        target = replace(postgresql, command=command, login=f"{method}:{password}", tracing=False)
        (outcome,) = run_cases(target, "restart", [protocol.case_of(seed)])
        assert outcome.path[-3:] == ["DataRow", "CommandComplete", "ReadyForQuery idle"], method
        labels[method] = [each.label for each in outcome.exchanges[3:5]]
    assert labels == {
        "trust": ["(not asked for)"] * 2,
        "password": ["PasswordMessage", "(not asked for)"],
        "md5": ["PasswordMessage", "(not asked for)"],
        "scram-sha-256": ["SASLInitialResponse", "SASLResponse"],
    }


def test_a_recorded_scram_login_is_told_to_need_the_account(postgresql):
    config = postgresql.directory / "backtalk.toml"
    config.write_text(config.read_text().replace("login =", "# login ="))
    shown = backtalk("check", "--no-tracing", cwd=postgresql.directory).stdout
    assert "SASLResponse" in shown
    assert "The SCRAM challenge is new each time, so no recorded answer fits. Give --login" in shown


def test_a_reproducer_logs_in_with_scram_by_itself(postgresql):
    folder, protocol = postgresql.directory, protocol_of(postgresql)
    case = protocol.case_of([*protocol.seeds[0][:3], b"Q\0\0\0\x0fSELECT 1/0\0"])
    (outcome,) = run_cases(replace(postgresql, tracing=False), "restart", [case])
    script = Script(protocol, with_echoes_only(case, [outcome.exchanges]), outcome.exchanges)
    script.fail_on_part(b"division by zero")
    source = script.source("title", Address(protocol.transport, "127.0.0.1", 5432), BAD_REPLY)
    (folder / "reproduce.py").write_text(source)
    client = f"{AWAIT_POSTGRESQL}; ! {sys.executable} -IS reproduce.py"
    assert BAD_REPLY in record_traffic(folder, postgresql.command, client, 5432).client_output
