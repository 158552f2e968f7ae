"""Fill a daemon's windows from history."""
