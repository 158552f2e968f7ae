"""What a monitor runs: a bundle with its task, or a calculator."""
