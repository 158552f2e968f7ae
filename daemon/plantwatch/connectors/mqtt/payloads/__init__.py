"""JSON payloads to samples, whichever gateway wrote them."""
