"""Move assets' state between instances when their number changes."""
