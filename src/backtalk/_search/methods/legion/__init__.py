"""AFLNetLegion: Monte Carlo tree search over histories of replies."""
