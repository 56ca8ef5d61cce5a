"""What a worker can be asked to do, besides running the fuzzing loop."""
