"""Two models on one history, and whether it is safe to swap the one for the other."""
