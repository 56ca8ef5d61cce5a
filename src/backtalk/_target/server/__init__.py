"""Starting a server, and watching it: its output, its memory map and its limits."""
