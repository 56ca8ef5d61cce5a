"""Choosing and mutating cases, and judging their results. No module here does I/O."""
