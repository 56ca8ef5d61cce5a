from backtalk._protocols.builtin.mqtt.protocol import PROTOCOL as PROTOCOL
