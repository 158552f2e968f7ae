"""What happened, found from results alone, so that the daemon and replay tell the same story."""
