"""What /proc tells of a server: whether it is idle, where it listens, and how it ended."""
