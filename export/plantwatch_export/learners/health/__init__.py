"""Machine health from healthy history alone."""
