"""Times, numbers, quality words and units, as people and gateways write them; and errors."""
