"""Reading and summarising the trials of `backtalk compare`."""
