"""Each line of LINES is a request. Run with either import, this prints how each one renders."""

import base64  # noqa: F401
import json

from backtalk.boofuzz import *  # noqa: F403
from backtalk.boofuzz import constants, helpers  # noqa: F401

BODY = "s_block_start('b'); s_string('Some text'); s_word(7); s_block_end()"
ALGORITHMS = "crc32", "adler32", "md5", "sha1", "ipv4"
COMPARISONS = "==", "!=", "<", "<=", ">", ">="
LINES = [
    *r"""
s_static('a\r\n'); s_raw(b'\xff'); s_dunno('é'); s_unknown(value='x', name='x'); s_static()
s_delim(); s_delim(':', False, 'colon'); s_delim(b'\t'); s_delim('é')
s_binary('0xde 0xad be ef')
s_cstring('text')
s_string(); s_string('text'); s_string('fixed', fuzzable=False)
s_string('é')
s_string('é', encoding='utf-8'); s_string('ab', encoding='utf_16_le')
s_string('ab', 5); s_string('ab', size=4, padding=b'.'); s_string('ab', 3, ' ')
s_string('too long', size=3)
s_string('too long', max_len=3); s_string('a', max_len=3)
s_bytes(b'\1\2'); s_bytes(b'\1', 4); s_bytes(b'\1', size=3, padding=b'\xff')
s_bytes(b'too long', size=3)
s_bytes(b'too long', max_len=3)
s_group('g', ['GET', b'PUT']); s_group(values=['a', 'b'], default_value='b')
s_simple(b'a', fuzz_values=[b'b', b'c']); s_simple(b'\xfe', 'name')
s_random('abc', 1, 9); s_random(b'\xff', min_length=2, max_length=4, num_mutations=3, step=2)
s_from_file(b'default')
s_float(); s_float(1.25); s_float(3.14159, s_format='.3f', f_min=1, f_max=4, seed=1)
s_float(1.5, encode_as_ieee_754=True); s_float(-2.5, encode_as_ieee_754=True, endian='little')
s_float(3.14159, encode_as_ieee_754=True)
s_byte(1); s_char(255); s_byte(b'\x07'); s_word(258); s_short(258, '>'); s_bigword(3)
s_dword(1); s_int(1, BIG_ENDIAN); s_long(2, endian=LITTLE_ENDIAN); s_qword(5); s_double(5, '>')
s_word(b'\1\2'); s_dword(b'\1\2\3\4', '>'); s_intelword(3)
s_word(-2, signed=True); s_byte(-1); s_byte(300)
s_int(42, output_format='ascii'); s_byte(200, '<', 'ascii'); s_byte(300, '<', 'ascii')
s_byte(200, '<', 'ascii', True); s_word(-5, output_format='ascii', signed=True)
s_bit_field(5, 3); s_bits(0x123, 12); s_bit(0x123, width=12, endian='>'); s_bits(1, 24)
s_bit_field(-1, 12, signed=True); s_byte(3, full_range=True, fuzz_values=[1])
s_string('a', name='x'); s_update(s_get().name + '.x', 'b')
s_string('abc', name='x'); s_mirror('x'); s_word(5, name='y'); s_mirror('y', 'z')
s_string(ProtocolSessionReference('v', 'default')); s_word(ProtocolSessionReference('w', 3))
s_size('x'); s_string('a field', name='x')
s_block_start('b'); s_size('b', length=2); s_static('abc'); s_block_end('b')
s_block_start('b'); s_size('b', length=2, inclusive=True); s_static('abc'); s_block_end()
s_block_start('b'); s_static('abcd'); s_checksum('b', 'ipv4', endian='>'); s_block_end()
s_block_start('b'); s_static('abcd'); s_checksum('b'); s_size('b'); s_block_end()
s_size('b'); s_block_start('b', encoder=base64.b64encode); s_string('text'); s_block_end()
with s_block('b', encoder=flipped): s_size('b', length=1); s_string('ab')
with s_block('b', encoder=base64.b64encode): s_size('b', length=2); s_string('text')
with s_block('b', encoder=flipped): s_checksum('b'); s_size('b', math=abs); s_static('a')
with s_block('b', encoder=flipped): s_size('b'); s_static('a'); s_checksum('b')
with s_block('a'), s_block('b', encoder=base64.b64encode): s_size('a'); s_static('abc')
with s_aligned(4, name='b'): s_size('b', length=1); s_static('abcd')
s_word(helpers.crc16('text')); s_word(helpers.crc16('text', 7)); s_dword(helpers.crc32(b'a'))
s_word(helpers.ipv4_checksum(b'odd')); s_word(helpers.udp_checksum(b'a', b'1234', b'5678'))
s_static(helpers.ip_str_to_bytes('10.0.0.1')); s_static(helpers.str_to_bytes('é'))
s_static(helpers.calculate_four_byte_padding('a')); s_static(helpers.hex_to_hexstr(b'ab'))
s_static(helpers.uuid_str_to_bin(helpers.uuid_bin_to_str(bytes(range(16)))))
s_word(constants.DEFAULT_WEB_UI_PORT); s_word(ip_constants.UDP_MAX_PAYLOAD_IPV4_THEORETICAL)
s_static('a'); request = list(REQUESTS.values())[-1]
request = blocks.Request('r', children=[primitives.Word('w', 1, endian=constants.BIG_ENDIAN)])
s_group('g', ['x', 'y']); s_block_start('b', group='g'); s_string('text'); s_block_end()
s_block_start('a'); s_size('.x'); s_string('one', name='x'); s_block_end(); s_static('!', 'x')
with s_block('outer'), s_block('inner'): s_static('in')
with s_aligned(4): s_static('abcde')
with s_aligned(4, b'xy', 'name'): s_static('a')
with s_aligned(modulus=4): s_static('abcd')
request = Request('r', children=(String('a', 'é'), Delim('b', ' '), Static('c', '\r\n')))
request = Request('r', [Byte('a', 1), Word('b', 2, endian='>'), DWord(default_value=3), QWord()])
request = Request('r', [BitField('a', 9, 4), Bytes('b', b'x', 2), Group('g', ['a']), Float('f')])
request = Request('r', [Simple('s', b'a', [b'b']), RandomData('d', 'r'), FromFile('f', b'x')])
request = Request('r', [Size('n', 'b'), Block('b', children=String('s', 'ab')), Mirror('m', 's')])
request = Request('r', [Block('b', children=[Byte()]), Repeat('n', 'b', default_value=2)])
request = Request('r', [Aligned('a', 3, children=[Static('s', 'a')]), Checksum('c', 'a')])
""".strip().splitlines(),
    *(
        f"s_size('b', {options}); {BODY}"
        for options in (
            *("", "length=1, offset=-2", "2, 2, '>'", "inclusive=True", "output_format='ascii'"),
            *("output_format='ascii', inclusive=True", "math=lambda n: n * 2, offset=1"),
            "length=1, offset=250",
        )
    ),
    *(f"{BODY}; s_checksum('b', '{each}', endian='{e}')" for each in ALGORITHMS for e in "<>"),
    f"{BODY}; s_checksum('b', 'md5', length=4)",
    f"{BODY}; s_checksum('b', algorithm=lambda data: data[::-1][:2], length=2)",
    f"s_static(b'\\1\\2\\3\\4', 's'); s_static(b'\\5\\6\\7\\0', 'd'); {BODY};"
    "s_checksum('b', 'udp', endian='>', ipv4_src_block_name='s', ipv4_dst_block_name='d')",
    f"{BODY}; s_repeat('b', 2, 6, 2); s_repeater('b', max_reps=3); s_repeat('b', variable='v')",
    *(
        f"{source}; s_block_start('b', dep='d', {test}); s_static('sent'); s_block_end()"
        for source, tests in {
            "s_byte(53, name='d')": ["dep_value=b'5'"],
            "s_string('5', name='d')": ["dep_value=b'a'", "dep_value=b'5'"],
            "s_group('d', [b'b', b'a'])": [
                *(f"dep_value=b'{n}', dep_compare='{c}'" for n in "abc" for c in COMPARISONS),
                *("dep_values=[b'a', b'b']", "dep_values=[b'a', b'b'], dep_compare='!='"),
                "dep_values=[b'a']",
            ],
        }.items()
        for test in tests
    ),
]


def flipped(data):
    return bytes(byte ^ 1 for byte in data)


def rendered(line):
    namespace = dict(globals())
    try:
        exec(f"s_initialize({str(LINES.index(line))!r})\nrequest = s_get()\n{line}", namespace)
        return repr(namespace["request"].render())
    except Exception as error:
        return f"error: {error!r}"


if __name__ == "__main__":
    print(json.dumps({line: rendered(line) for line in LINES}))
