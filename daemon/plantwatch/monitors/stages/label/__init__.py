"""From probabilities to a steady label, which may be `unknown` or blame a sensor."""
