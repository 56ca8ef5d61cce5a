from backtalk._protocols.builtin.resp.messages import description as description
from backtalk._protocols.builtin.resp.protocol import PROTOCOL as PROTOCOL
