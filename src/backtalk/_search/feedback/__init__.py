"""What is learned from each case: coverage, states and statistics."""
