"""Make a bundle of another tool's model."""
