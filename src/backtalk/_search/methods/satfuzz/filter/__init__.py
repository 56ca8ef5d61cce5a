"""SATFuzz's filter, which learns to drop the mutants that a server would refuse."""
