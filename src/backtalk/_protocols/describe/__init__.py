"""Described messages: their fields, and the order in which they may be sent."""
