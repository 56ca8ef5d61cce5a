"""Every message that a client of PostgreSQL sends, with some SQL of each kind.

The SQL makes only temporary objects, so a case leaves the database as it was. None of it takes as
long as a number in it says, as `generate_series` does: a mutation would make that look like a hang.
"""

from functools import cache
from struct import pack

from backtalk._protocols.builtin.postgresql import wire
from backtalk._protocols.describe.builders import block, command, group, integer, string
from backtalk._protocols.describe.derived import length, supplied
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.fields import Block, Field, Node
from backtalk._protocols.describe.request import Request
from backtalk._protocols.wire.templates import graph

_LOGIN = "StartupMessage SASLInitialResponse SASLResponse"
SEEDS = (
    f"{_LOGIN} Query Query_create Query_begin Query_insert Query_join Query_commit Terminate",
    f"{_LOGIN} Parse Describe Bind Describe_portal Execute Close Sync FunctionCall",
    f"{_LOGIN} Query_create Query_copy_in CopyData CopyDone Query_copy_out",
)
_MAY_FOLLOW = {
    "": "StartupMessage StartupMessage_options SSLRequest GSSENCRequest CancelRequest "
    "StartupMessage_replication StartupMessage_newer",
    "StartupMessage": "SASLInitialResponse PasswordMessage PasswordMessage_md5",
    "SASLInitialResponse": "SASLResponse",
    "Query_create": "Query_insert Query_update Query_delete Query_merge Query_join Query_index "
    "Query_alter Query_explain Query_vacuum Query_copy_in Query_copy_csv Query_copy_binary "
    "Query_copy_out Query_view Query_drop",
    "Query_begin": "Query_savepoint Query_cursor Query_commit Query_rollback",
    "Query_copy_in": "CopyData CopyFail",
    "Query_copy_csv": "CopyData_csv",
    "Query_copy_binary": "CopyData_binary",
    "CopyData CopyData_csv CopyData_binary": "CopyDone",
    "Parse": "Describe Bind Bind_binary Close",
    "Parse_types": "Bind_types",
    "Bind Bind_binary Bind_types": "Describe_portal Execute",
    "Execute": "Flush Sync",
}
_SQL = {
    "": "SELECT 1 + 2 AS n, 'text' || 'more', NULL",
    "empty": "",
    "create": "CREATE TEMP TABLE t (id int PRIMARY KEY, name text DEFAULT 'a' CHECK (name <> ''))",
    "insert": "INSERT INTO t VALUES (1, 'a'), (2, NULL) ON CONFLICT (id) DO UPDATE SET name = 'b'",
    "update": "UPDATE t SET name = upper(name) WHERE id BETWEEN 1 AND 5 RETURNING *",
    "delete": "DELETE FROM t WHERE id IN (SELECT max(id) FROM t) OR name LIKE 'a%'",
    "merge": "MERGE INTO t USING (SELECT 1 AS id) s ON t.id = s.id WHEN MATCHED THEN DELETE",
    "join": "SELECT a.name, count(*) FROM t a LEFT JOIN t b USING (id) GROUP BY 1 ORDER BY 2 DESC",
    "index": "CREATE INDEX ON t USING hash (lower(name)) WHERE id > 0",
    "alter": "ALTER TABLE t ADD COLUMN n numeric(5, 2) DEFAULT 1.5, ALTER id TYPE bigint",
    "view": "CREATE TEMP VIEW v AS SELECT DISTINCT name FROM t; TABLE v",
    "explain": "EXPLAIN (ANALYZE, TIMING off, FORMAT json) SELECT * FROM t WHERE id = 1 FOR UPDATE",
    "vacuum": "VACUUM (ANALYZE) t",
    "drop": "TRUNCATE t; DROP TABLE IF EXISTS t CASCADE",
    "begin": "BEGIN ISOLATION LEVEL SERIALIZABLE",
    "savepoint": "SAVEPOINT s; ROLLBACK TO s; RELEASE s",
    "cursor": "DECLARE c BINARY SCROLL CURSOR FOR VALUES (1), (2); FETCH 2 c; MOVE BACKWARD 1 c",
    "commit": "COMMIT",
    "rollback": "ROLLBACK",
    "copy_in": "COPY t FROM STDIN",
    "copy_csv": "COPY t FROM STDIN (FORMAT csv, HEADER, DELIMITER ',')",
    "copy_binary": "COPY t FROM STDIN (FORMAT binary)",
    "copy_out": "COPY t TO STDOUT (FORMAT csv, FORCE_QUOTE *)",
    "prepare": "PREPARE p (int) AS SELECT $1 * 2; EXECUTE p (21); DEALLOCATE p",
    "set": "SET client_encoding = 'LATIN1'; SET TIME ZONE 'Asia/Tokyo'; SHOW DateStyle; RESET ALL",
    "listen": "LISTEN news; NOTIFY news, 'hello'",
    "discard": "DISCARD ALL",
    "do": "DO $$ DECLARE n int := 1; BEGIN IF n > 0 THEN RAISE NOTICE 'n is %', n; END IF; END $$",
    "function": "CREATE FUNCTION pg_temp.f(a int) RETURNS int RETURN a + 1; SELECT pg_temp.f(1)",
    "window": "SELECT sum(n) OVER (ORDER BY n ROWS 1 PRECEDING) FROM unnest(ARRAY[3, 1]) n",
    "with": "WITH w AS (VALUES (1, 'a')) SELECT * FROM w UNION SELECT 2, 'b' EXCEPT SELECT 3, ''",
    "numbers": "SELECT 1.5e3::numeric / 7, sqrt(2.0), 7 % 3, B'101' << 1, to_char(1.5, '990D9')",
    "times": "SELECT '2001-02-03 04:05+06'::timestamptz + '1 day 2:03', to_date('1 May', 'DD Mon')",
    "text": "SELECT regexp_replace('abc', '(b|x)+', '\\1'), format('%s %I', 1, 'a'), U&'\\0041'",
    "json": """SELECT jsonb_path_query('{"a": [1, null]}', '$.a[*] ? (@ > 0)'), '[1]'::json -> 0""",
    "xml": "SELECT xpath('/a/@b', '<a b=\"1\">c</a>')",
    "search": "SELECT to_tsvector('english', 'fat cats') @@ 'cat & !rat:*'::tsquery",
    "arrays": "SELECT ('{{1,2},{3,4}}'::int[])[1:2][2], '[1,5)'::int4range @> 2, ROW(1, 'a')",
    "types": "SELECT '10.0.0.0/8'::inet, '((0,0),(1,1))'::box, '\\x00ff'::bytea, '1.50'::money",
    "catalog": "SELECT relname, pg_get_userbyid(relowner) FROM pg_class WHERE oid = 1259",
    "replication": "IDENTIFY_SYSTEM",
}
# fmt: off
TOKENS = (
    b"'", b'"', b"$$", b"$1", b";", b"--", b"/*", b"(", b")", b"::text", b"::numeric", b"::jsonb",
    b"::int[]", b"::interval", b" NULL", b" NOT ", b" DISTINCT ", b" COLLATE \"C\"", b" LIMIT 1",
    b"'NaN'", b"'infinity'", b"\\.\n", b"\\N", b"\xff\xff\xff\xff", b"SCRAM-SHA-256-PLUS",
    b"p=tls-server-end-point,,", b"y,,", b"options\0-c geqo=off\0", b"_pq_.",
)
# fmt: on
_TYPES = {name: kind for kind, name in wire.REQUESTS.items()} | dict.fromkeys(
    (wire.SASL_FIRST, wire.SASL_NEXT), b"p"
)
_INT4, _TEXT, _NUMERIC, _JSONB, _INT4_ARRAY = 23, 25, 1700, 3802, 1007
_SOME_TYPES = 16, 17, 20, 114, 600, 701, 869, 1082, 1184, 1186, 1560, 2950, 3614, 3615, 3904, 4072
_INT4_PLUS = 177


def _sized(*parts: Node | bytes) -> Block:
    return block(length("body", name="length", inclusive=True), block(*parts, name="body"))


def _message(name: str, *parts: Node | bytes) -> Request:
    return Request(name, command(_TYPES[name.partition("_")[0]], name="type"), _sized(*parts))


def _string(value: str, name: str = "") -> Block:
    return block(string(value, name=name), b"\0")


def _startup(name: str, minor: int = 0, **settings: str) -> Request:
    version = integer(3, bits=16, bounds=(2, 3)), integer(minor, bits=16, bounds=(0, 2))
    user = b"user\0", supplied(wire.USER, "postgres", name="user"), b"\0"
    pairs = [
        _string(word) for pair in ({"database": "postgres"} | settings).items() for word in pair
    ]
    return Request(name, _sized(*version, *user, *pairs, b"\0"))


def _special(name: str, *parts: Node) -> Request:
    return Request(name, _sized(integer(wire.CODES[name], head="marker"), *parts))


def _count(value: int) -> Field:
    return integer(value, bits=16, head="length")


def _format(is_binary: bool) -> Block:
    """One format for all values."""
    return block(_count(1), integer(is_binary, bits=16, bounds=(0, 1)))


def _values(*values: bytes) -> Block:
    sized = [
        block(length(f"value {n}"), string(value, name=f"value {n}"))
        for n, value in enumerate(values)
    ]
    return block(_count(len(values)), *sized)


def _parse(name: str, sql: str, *types: int) -> Request:
    numbers = [integer(each, choices=_SOME_TYPES) for each in types]
    return _message(name, _string(""), _string(sql, "sql"), _count(len(types)), *numbers)


def _bind(name: str, is_binary: bool, *values: bytes) -> Request:
    names = _string("", "portal"), _string("", "statement")
    return _message(name, *names, _format(is_binary), _values(*values), _format(is_binary))


@cache
def description() -> Description:
    first = string("n,,n=,r=fyko+d2lbbFgONRv9qkxdawL", name="data")
    nonce, proof = supplied(wire.NONCE, "nonce"), supplied(wire.PROOF, "A" * 43 + "=")
    number = pack("!i", 7)
    binary_rows = b"PGCOPY\n\xff\r\n\0" + bytes(8), _values(number, b"seven"), _count(-1)
    typed = pack("!6h", 2, 0, 0, 1, 12, 5000), b'\1{"a": [1]}', pack("!7i", 1, 0, _INT4, 1, 1, 4, 7)
    requests = (
        _startup("StartupMessage"),
        _startup("StartupMessage_options", options="-c DateStyle=SQL", client_encoding="SJIS"),
        _startup("StartupMessage_replication", replication="database"),
        _startup("StartupMessage_newer", 2, **{"_pq_.option": "on"}),
        _special(wire.SSL_REQUEST),
        _special(wire.GSS_REQUEST),
        _special(wire.CANCEL, integer(1, name="process"), integer(2, name="key")),
        _message(wire.SASL_FIRST, _string("SCRAM-SHA-256", "mechanism"), length("data"), first),
        _message(wire.SASL_NEXT, string("c=biws"), b",r=", nonce, string(), b",p=", proof),
        _message(wire.PASSWORD, _string("secret", "password")),
        _message("PasswordMessage_md5", supplied(wire.MD5, "md5" + "0" * 32), b"\0"),
        *(_message(f"Query_{n}".rstrip("_"), _string(sql, "sql")) for n, sql in _SQL.items()),
        _parse("Parse", "SELECT $1 + 1, upper($2)", _INT4, _TEXT),
        _parse("Parse_types", "SELECT $1, $2, $3", _NUMERIC, _JSONB, _INT4_ARRAY),
        _bind("Bind", False, b"7", b"seven"),
        _bind("Bind_binary", True, number, b"seven"),
        _bind("Bind_types", True, *typed),
        _message("Describe", group("SP"), _string("")),
        _message("Describe_portal", group("PS"), _string("")),
        _message("Execute", _string("", "portal"), integer(0, name="most rows")),
        _message("Close", group("SP"), _string("")),
        _message("Flush"),
        _message("Sync"),
        _message(
            "FunctionCall", integer(_INT4_PLUS), _format(True), _values(number, number), _count(1)
        ),
        _message("CopyData", string("3\tthree\n4\t\\N\n")),
        _message("CopyData_csv", string('id,name\n5,"a ""b"""\n')),
        _message("CopyData_binary", *binary_rows),
        _message("CopyDone"),
        _message("CopyFail", _string("changed my mind")),
        _message("Terminate"),
    )
    return Description(requests, graph(requests, _MAY_FOLLOW, rest_after=wire.SASL_NEXT))
