"""MQTT's seeds, in versions 3.1.1 and 5, and its tokens."""

from backtalk._protocols.descriptions.mqtt import DESCRIPTION

SEEDS = tuple(
    tuple(map(DESCRIPTION.render, names.split()))
    for names in (
        "CONNECT SUBSCRIBE PUBLISH PUBLISH_QOS1 PUBACK PUBLISH_QOS2 PUBREL PUBREC PUBCOMP "
        "UNSUBSCRIBE PINGREQ DISCONNECT",
        "CONNECT_WILL PUBLISH_RETAINED SUBSCRIBE_ONE PUBLISH_EMPTY",
        "CONNECT5 SUBSCRIBE5 PUBLISH5 PUBACK5 SUBSCRIBE_SHARED5 UNSUBSCRIBE5 PUBLISH_ALIAS5 PUBREL "
        "PINGREQ DISCONNECT5",
    )
)
SAMPLES = tuple(map(DESCRIPTION.render, DESCRIPTION.requests))
# fmt: off
TOKENS = (
    b"MQTT", b"MQIsdp", b"#", b"+", b"/", b"/#", b"+/+", b"//", b"$SYS/#", b"$share/group/",
    b"$CONTROL/", b"\xef\xbb\xbf", b"\xed\xa0\x80", b"\xc0\x80", b"\xff\xff\xff\x7f",
    b"\x0b\xff\xff\xff\x7f", b"\x17\0", b"\x19\1", b"\x21\0\0", b"\x23\xff\xff", b"\x27\0\0\0\1",
    b"\x26\0\3key\0\5value",
)
# fmt: on
