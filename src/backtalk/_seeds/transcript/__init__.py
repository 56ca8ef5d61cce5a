"""Transcripts, backtalk's own seed format."""

SUFFIX = ".transcript"
CLIENT, SERVER, MORE, MARK = "><|@"
EXACT = "exact"
