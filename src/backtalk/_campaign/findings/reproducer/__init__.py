"""The standalone Python file that reproduces a finding."""
