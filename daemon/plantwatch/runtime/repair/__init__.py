"""Get history to the live engine: from a source's historian, from samples that came late, and from `seed`."""
