"""From addresses in a server's code to function names and source lines."""
