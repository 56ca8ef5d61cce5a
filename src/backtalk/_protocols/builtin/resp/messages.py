"""The commands of Redis 7, as templates. Each key is named after its type, such as `list`.

The commands that `withheld` names are left out. So are SYNC and the commands that save in the
background, which fork the server, and loops in scripts, which a mutation would make endless.
"""

from functools import cache

from backtalk._protocols.builtin.resp.words import SHORT
from backtalk._protocols.describe.builders import command, integer, string
from backtalk._protocols.describe.derived import length
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.request import Request
from backtalk._protocols.wire.lines import CRLF
from backtalk._protocols.wire.templates import fields, graph, numbered

# Each group's first command makes what the others work on. ` ; ` separates commands.
_GROUPS = (
    """SET {string} {hello} ; GET {string} ; SET {string} {v} {NX|XX|GET} {EX|PX|EXAT|PXAT} {9000}
    SETNX {string} {v} ; SETEX {string} {900} {v} ; PSETEX {string} {90000} {v}
    GETSET {string} {v} ; GETDEL {string} ; GETEX {string} {EX|PX|EXAT|PXAT} {9000}
    MSET {string} {ohmytext} {other} {mynewtext} ; MSETNX {a} {1} {b} {2} ; MGET {string} {other}
    APPEND {string} {more} ; STRLEN {string} ; GETRANGE {string} {1} {-2} ; SUBSTR {string} {0} {2}
    SETRANGE {string} {3} {v} ; LCS {string} {other} IDX MINMATCHLEN {2} WITHMATCHLEN
    SETBIT {string} {7} {1:0-1} ; GETBIT {string} {7} ; BITCOUNT {string} {0} {-1} {BYTE|BIT}
    BITPOS {string} {1:0-1} {0} {-1} {BYTE|BIT} ; BITOP {AND|OR|XOR|NOT} {bits} {string} {other}
    BITFIELD {string} OVERFLOW {SAT|WRAP|FAIL} INCRBY {i5} {9} {1} SET {u8} {#1} {200}
    BITFIELD_RO {string} GET {i16} {0} ; DEL {string} {list} ; UNLINK {string} {set}
    EXISTS {string} ; TYPE {string} ; TOUCH {string} ; RENAME {string} {other}
    RENAMENX {string} {other} ; COPY {string} {other} DB {1:0-15} REPLACE ; MOVE {string} {1:0-15}
    EXPIRE {string} {900} {NX|XX|GT|LT} ; PEXPIRE {string} {90000} ; EXPIREAT {string} {1}
    PEXPIREAT {string} {99999999999999} ; EXPIRETIME {string} ; PEXPIRETIME {string}
    TTL {string} ; PTTL {string} ; PERSIST {string} ; KEYS {[a-s]?r*} ; RANDOMKEY ; DUMP {string}
    SCAN {0} MATCH {s*} COUNT {10} TYPE {string} ; MEMORY USAGE {string} SAMPLES {5}
    OBJECT {ENCODING|REFCOUNT|IDLETIME|FREQ} {string} ; DBSIZE ; SWAPDB {0:0-15} {1:0-15}
    FLUSHDB {SYNC|ASYNC} ; FLUSHALL""",
    """INCR {number} ; DECR {number} ; INCRBY {number} {5} ; DECRBY {number} {5}
    INCRBYFLOAT {number} {1.5e2}""",
    """RPUSH {list} {3} {1} {b} {2} ; LPUSH {list} {a} ; LPUSHX {list} {a} ; RPUSHX {list} {a}
    LPOP {list} {2} ; RPOP {list} ; LLEN {list} ; LRANGE {list} {0} {-1} ; LINDEX {list} {1}
    LSET {list} {0} {v} ; LINSERT {list} {BEFORE|AFTER} {b} {v} ; LREM {list} {-1} {b}
    LTRIM {list} {1} {2} ; LPOS {list} {b} RANK {1} COUNT {2} MAXLEN {9} ; DUMP {list}
    LMOVE {list} {queue} {LEFT|RIGHT} {RIGHT|LEFT} ; RPOPLPUSH {list} {queue}
    LMPOP {1:length} {list} {LEFT|RIGHT} COUNT {2} ; BLPOP {list} {queue} {0} ; BRPOP {list} {0}
    BLMOVE {list} {queue} {LEFT|RIGHT} {RIGHT|LEFT} {0} ; BRPOPLPUSH {list} {queue} {0}
    BLMPOP {0} {1:length} {list} {LEFT|RIGHT} ; SORT_RO {list} ALPHA {DESC|ASC}
    SORT {list} BY {w_*} LIMIT {0} {3} GET {#} GET {h*->f} ALPHA STORE {queue}""",
    """HSET {hash} {f} {v} {n} {1} ; HSETNX {hash} {g} {v} ; HMSET {hash} {g} {v} ; HGET {hash} {f}
    HMGET {hash} {f} {g} ; HDEL {hash} {f} ; HLEN {hash} ; HSTRLEN {hash} {f} ; HEXISTS {hash} {f}
    HKEYS {hash} ; HVALS {hash} ; HGETALL {hash} ; HINCRBY {hash} {n} {2} ; DUMP {hash}
    HINCRBYFLOAT {hash} {n} {0.5} ; HRANDFIELD {hash} {-3} WITHVALUES
    HSCAN {hash} {0} MATCH {*}""",
    """SADD {set} {1} {2} {3} ; SADD {set2} {a} {2} ; SREM {set} {1} ; SCARD {set} ; SMEMBERS {set}
    SISMEMBER {set} {1} ; SMISMEMBER {set} {1} {a} ; SMOVE {set} {set2} {1} ; SPOP {set} {2}
    SRANDMEMBER {set} {2} ; SINTER {set} {set2} ; SUNION {set} {set2} ; SDIFF {set} {set2}
    SINTERSTORE {set2} {set} {set} ; SUNIONSTORE {set2} {set} {set2} ; SSCAN {set} {0}
    SDIFFSTORE {set2} {set} {set2} ; SINTERCARD {2:length} {set} {set} LIMIT {1} ; DUMP {set}""",
    """ZADD {zset} {1} {a} {2.5} {b} {3} {c} ; ZADD {zset} {XX|NX|GT|LT} CH INCR {2} {a}
    ZREM {zset} {a} ; ZCARD {zset} ; ZSCORE {zset} {a} ; ZMSCORE {zset} {a} {b} ; DUMP {zset}
    ZINCRBY {zset} {2} {a} ; ZRANK {zset} {b} ; ZREVRANK {zset} {b} ; ZCOUNT {zset} {(1} {+inf}
    ZLEXCOUNT {zset} {[a} {+} ; ZRANGE {zset} {0} {-1} WITHSCORES ; ZREVRANGE {zset} {0} {1}
    ZRANGE {zset} {9} {(1} BYSCORE REV LIMIT {0} {2} ; ZRANGESTORE {zset2} {zset} {-} {(c} BYLEX
    ZRANGEBYSCORE {zset} {-inf} {3} ; ZREVRANGEBYSCORE {zset} {3} {1} ; ZRANGEBYLEX {zset} {-} {+}
    ZREVRANGEBYLEX {zset} {[c} {(a} ; ZREMRANGEBYRANK {zset} {0} {1} ; ZPOPMIN {zset} {2}
    ZREMRANGEBYSCORE {zset} {1} {2} ; ZREMRANGEBYLEX {zset} {[a} {[b} ; ZPOPMAX {zset}
    ZMPOP {1:length} {zset} {MIN|MAX} COUNT {2} ; BZPOPMIN {zset} {0} ; BZPOPMAX {zset} {0}
    BZMPOP {0} {1:length} {zset} {MIN|MAX} ; ZRANDMEMBER {zset} {2} WITHSCORES ; ZSCAN {zset} {0}
    ZUNIONSTORE {zset2} {2:length} {zset} {set} WEIGHTS {2} {3} AGGREGATE {MAX|MIN|SUM}
    ZINTERSTORE {zset2} {2:length} {zset} {zset} ; ZDIFFSTORE {zset2} {2:length} {zset} {set}
    ZUNION {1:length} {zset} WITHSCORES ; ZINTER {2:length} {zset} {set}
    ZDIFF {2:length} {zset} {zset2} ; ZINTERCARD {1:length} {zset} LIMIT {1}""",
    """GEOADD {geo} {13.36} {38.11} {a} {15.08} {37.5} {b} ; GEOPOS {geo} {a} ; GEOHASH {geo} {a}
    GEODIST {geo} {a} {b} {km|m|ft|mi} ; GEORADIUS {geo} {15} {37} {200} {km} WITHDIST WITHHASH
    GEORADIUSBYMEMBER {geo} {a} {200} {km} STORE {zset} ; GEORADIUS_RO {geo} {15} {37} {9} {mi}
    GEOSEARCH {geo} FROMLONLAT {15} {37} BYBOX {400} {400} {km} {ASC|DESC} COUNT {2} WITHCOORD
    GEOSEARCHSTORE {zset} {geo} FROMMEMBER {a} BYRADIUS {200} {km} STOREDIST""",
    """PFADD {hll} {a} {b} {c} ; PFCOUNT {hll} {hll2} ; PFMERGE {hll2} {hll}
    SETRANGE {hll} {16} {v} ; PFCOUNT {hll}""",
    """XADD {stream} {1-1} {f} {v} ; XADD {stream} {MAXLEN|MINID} {~|=} {5} {*} {f} {v}
    XLEN {stream} ; XRANGE {stream} {-} {+} COUNT {2} ; XREVRANGE {stream} {+} {(0-1}
    XDEL {stream} {1-1} ; XTRIM {stream} {MAXLEN|MINID} {0} ; XREAD COUNT {2} STREAMS {stream} {0}
    XREAD BLOCK {0} STREAMS {stream} {0} ; XINFO STREAM {stream} FULL ; DUMP {stream}
    XSETID {stream} {9-0} ENTRIESADDED {5} MAXDELETEDID {1-0}""",
    """XGROUP CREATE {stream} {group} {0} MKSTREAM ; XGROUP SETID {stream} {group} {$}
    XREADGROUP GROUP {group} {reader} COUNT {2} STREAMS {stream} {>} ; XACK {stream} {group} {1-1}
    XGROUP {CREATECONSUMER|DELCONSUMER} {stream} {group} {reader} ; XINFO GROUPS {stream}
    XGROUP DESTROY {stream} {group} ; XINFO CONSUMERS {stream} {group} ; XPENDING {stream} {group}
    XPENDING {stream} {group} IDLE {0} {-} {+} {9} ; XAUTOCLAIM {stream} {group} {b} {0} {0-0}
    XCLAIM {stream} {group} {b} {0} {1-1} RETRYCOUNT {2} FORCE JUSTID""",
    "MULTI ; EXEC ; DISCARD",
    """SUBSCRIBE {news} ; UNSUBSCRIBE {news} ; PSUBSCRIBE {n*} ; PUNSUBSCRIBE ; SSUBSCRIBE {news}
    SUNSUBSCRIBE {news} ; RESET""",
    """HELLO {3:2-3} ; HELLO {2:2-3} AUTH {default} {secret} SETNAME {me} ; WATCH {string} ; UNWATCH
    CLIENT TRACKING {ON|OFF} {OPTIN|OPTOUT|BCAST|NOLOOP} ; CLIENT SETNAME {me} ; PUBSUB NUMPAT
    CLIENT {INFO|LIST|ID|GETNAME|GETREDIR|TRACKINGINFO} ; CLIENT NO-EVICT {ON|OFF}
    CLIENT KILL ID {999} ; CLIENT UNBLOCK {999} ; PUBLISH {news} {hello} ; SPUBLISH {news} {hello}
    PUBSUB {CHANNELS|NUMSUB|SHARDCHANNELS|SHARDNUMSUB} {news}""",
    """ACL SETUSER {guest} on {>secret} {~s*} {%R~l*} {&news} {+@read} {-get} {(+set ~a)}
    AUTH {guest} {secret} ; ACL GETUSER {guest} ; ACL DRYRUN {guest} {GET} {string}
    ACL {LIST|USERS|WHOAMI|LOG|CAT} ; ACL DELUSER {guest}""",
    """FUNCTION LOAD "#!lua name={lib}\\nredis.register_function('{f}', function(k) return k end)"
    FCALL {f} {1:length} {string} {v} ; FCALL_RO {f} {0:length} ; FUNCTION DELETE {lib}
    FUNCTION {LIST|STATS|DUMP|FLUSH}""",
    """SCRIPT LOAD "return 1" ; EVALSHA {e0e1f9fabfc9d4800c877a703b823ac0578ff8db} {0:length}
    SCRIPT EXISTS {e0e1f9fabfc9d4800c877a703b823ac0578ff8db} ; SCRIPT FLUSH
    EVAL "return redis.call('{SET}', KEYS[1], ARGV[1])" {1:length} {string} {v}
    EVAL "return cjson.encode(cjson.decode(ARGV[1]))" {0:length} {[1.5,true,null,[],"a"]}
    EVAL "return cmsgpack.unpack(cmsgpack.pack(ARGV, {7}, {1.5}))" {0:length} {v}
    EVAL "return struct.unpack(ARGV[1], struct.pack(ARGV[1], {1}, 'a'))" {0:length} {>i2s}
    EVAL_RO "return string.gsub(ARGV[1], ARGV[2], bit.tohex({255}))" {0:length} {abc} {(%a)b}""",
    """PING ; PING {hello} ; ECHO {hello} ; SELECT {1:0-15} ; TIME ; ROLE ; LASTSAVE ; WAIT {0} {0}
    INFO {keyspace|server|clients|memory|stats|commandstats|errorstats} ; COMMAND COUNT
    COMMAND {INFO|DOCS} {get} ; COMMAND GETKEYS {MSET} {a} {1} ; CONFIG GET {*-entries}
    COMMAND LIST FILTERBY PATTERN {z*} ; CONFIG SET {notify-keyspace-events} {KEA}
    CONFIG SET {zset-max-listpack-entries|hash-max-listpack-entries|set-max-intset-entries} {1}
    CONFIG SET {list-max-listpack-size|list-compress-depth|stream-node-max-entries} {1}
    CONFIG RESETSTAT ; SLOWLOG {GET|LEN|RESET} ; LATENCY {LATEST|DOCTOR|RESET|HISTOGRAM}
    MEMORY {STATS|DOCTOR} ; MODULE LIST ; LOLWUT VERSION {5:5-6} {9} {2} {2} ; QUIT""",
)
_SEEDS = (
    "SET string hello ; APPEND string ! ; INCR number ; EXPIRE string 900 ; GET string",
    "RPUSH list 3 1 b 2 ; HSET hash f v n 1 ; SADD set 1 2 3 ; ZADD zset 1 a 2.5 b 3 c",
    "XADD stream 1-1 f v ; XGROUP CREATE stream group 0 ; "
    "XREADGROUP GROUP group reader STREAMS stream >",
    "HELLO 3 ; SUBSCRIBE news ; MULTI ; PUBLISH news hello ; EXEC",
)
SEEDS = [[SHORT + each.encode() + CRLF for each in seed.split(" ; ")] for seed in _SEEDS]
# fmt: off
TOKENS = (
    b"string", b"list", b"hash", b"set", b"zset", b"stream", b"hll", b"geo", b'""', b"*", b"(",
    b"[", b"inf", b"-inf", b"nan", b"1e308", b"9223372036854775807", b"-9223372036854775808",
    b"18446744073709551615-18446744073709551615", b"WITHSCORES", b"COUNT", b"LIMIT", b"HELP",
    b"x" * 65,
)
# fmt: on


def _templates(group: str) -> list[str]:
    return [each for line in group.splitlines() for each in line.strip().split(" ; ")]


def _short(name: str, template: str) -> Request:
    verb = template.split()[0]
    return Request(name, SHORT, command(verb, name="verb"), *fields(template[len(verb) :]), CRLF)


def _array(name: str, *words: str) -> Request:
    """Spelt out, so that the framing is mutated too."""
    parts = [
        part
        for n, word in enumerate(words)
        for size in [length(f"word {n}", form="decimal")]
        for part in (b"$", size, CRLF, string(word, name=f"word {n}"), CRLF)
    ]
    count = integer(len(words), name="count", form="decimal", head="length")
    return Request(name, b"*", count, CRLF, *parts)


@cache
def description() -> Description:
    groups = list(map(_templates, _GROUPS))
    names = numbered(template.split()[0] for group in groups for template in group)
    requests, may_follow = [], {}
    for group in groups:
        first, *others = members = [_short(next(names), template) for template in group]
        may_follow[first.name] = " ".join(each.name for each in others)
        requests += members
    requests += [
        _array("SET_ARRAY", "SET", "string", "hello"),
        Request("SET_INLINE", "SET ", string("'string'"), " ", string(r'"a\x41\n"'), CRLF),
    ]
    return Description(requests, graph(requests, may_follow, rest_after=""))
