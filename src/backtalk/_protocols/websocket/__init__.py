"""WebSocket (RFC 6455), which `http` speaks once the server has accepted an upgrade.

Cases and exchanges hold a client's frame with the masking key 0, and uncompressed. Its payload can
then be read and mutated, and a server would still accept the frame as it stands.
"""
