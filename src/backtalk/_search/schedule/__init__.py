"""Choosing the state and the seed to mutate next."""
