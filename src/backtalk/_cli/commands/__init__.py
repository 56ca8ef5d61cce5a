"""One function for each command. It reads the options, calls `_commands`, and prints."""
