"""Measuring a corpus on a gcov or llvm-cov build, for `backtalk coverage`."""
