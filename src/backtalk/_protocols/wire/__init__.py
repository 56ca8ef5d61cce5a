"""Framing and parsing that several protocols share."""
