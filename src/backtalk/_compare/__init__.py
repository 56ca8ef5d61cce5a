"""Repeated trials: their folder, their statistics and their plot."""
