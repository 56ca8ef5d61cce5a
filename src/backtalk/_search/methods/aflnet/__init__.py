"""AFLNet: its ways to select a state and a seed, and its mutation of regions."""
