"""What keeps a fuzzed server away from the host: namespaces, mounts and throw-away files."""
