"""Stages that are no one task's own. Each can be made and run alone, from plain arrays."""
