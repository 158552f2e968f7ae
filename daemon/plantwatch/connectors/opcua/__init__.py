"""What the OPC UA source, sink and commands share."""

import logging

# asyncua logs a traceback for every lost connection and refused login. We report each once, in our own words.
logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)
