"""What each command does, apart from parsing options and printing."""
