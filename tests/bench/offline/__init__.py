"""The speed of the commands that work on files."""
