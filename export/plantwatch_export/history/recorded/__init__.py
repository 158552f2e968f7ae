"""A daemon's recording: its samples, rows and lab results."""
