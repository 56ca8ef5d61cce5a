"""SATFuzz: state priorities, test sequences and a learned filter."""
