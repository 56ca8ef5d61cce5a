from backtalk._protocols.builtin.postgresql.messages import description as description
from backtalk._protocols.builtin.postgresql.protocol import PROTOCOL as PROTOCOL
