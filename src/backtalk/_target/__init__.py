"""The server under test: its sandbox, its processes, the client and the executors."""
