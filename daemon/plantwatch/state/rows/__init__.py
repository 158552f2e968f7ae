"""Aligned rows: the part of the recording that is kept for a year."""
