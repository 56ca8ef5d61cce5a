"""What a corpus reaches of the campaign's own build, and the branches that keep it from more."""
