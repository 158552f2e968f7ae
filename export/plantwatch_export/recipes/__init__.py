"""The keys that every recipe has."""
