"""The running daemon: start, tick, reload, stop, shards."""
