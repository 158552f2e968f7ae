"""A config's signals, from the history of its OPC UA servers to a file."""
