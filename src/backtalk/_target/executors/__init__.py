"""The ways to run one case on a server that has been reset."""
