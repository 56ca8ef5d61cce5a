"""A TLS client with live keys, for `-p tls` and for protocols inside TLS."""
