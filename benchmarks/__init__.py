"""The trials behind docs/benchmarks.md. In the checkout, see `python -m benchmarks --help`."""
