"""The client's sockets, and how long it waits for replies."""
