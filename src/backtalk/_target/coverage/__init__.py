"""Where the edges in the map come from. source.py has what each source of them provides."""
