"""The published methods, each in one file or folder."""
