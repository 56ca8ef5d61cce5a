"""HTTP/2 (RFC 9113), with gRPC's framing and status.

Cases and exchanges hold headers as HPACK's plain literals: no Huffman code and no index. They can
then be read and mutated, and a server would still accept them as they stand.
"""

from backtalk._protocols.builtin.http2.protocol import PROTOCOL as PROTOCOL
from backtalk._protocols.builtin.http2.samples import description as description
