"""Sparkplug B: the source, the sink and their payloads."""
