"""The OPC UA source and sink, and what the commands need of a server."""

import logging

# asyncua logs a traceback for every lost connection and refused login. We report each once, in our own words.
logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)
