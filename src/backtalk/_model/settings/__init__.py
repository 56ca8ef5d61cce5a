"""What a user can set: the target, the search and the workers."""
