"""From a fault to a finding: confirming it, shrinking it, and writing its reproducer."""
