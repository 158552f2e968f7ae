"""Repair the past of windows from history: what they lack, and which of their rows give way."""
