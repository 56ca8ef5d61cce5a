from backtalk._protocols.builtin.coap.messages import description as description
from backtalk._protocols.builtin.coap.protocol import PROTOCOL as PROTOCOL
