"""The mutations of the default search, and those that several methods share."""
