"""How much wider an interval must be for resting on few errors."""

ERROR_OF_QUANTILE = 0.9  # the relative standard error of the 90% point of normal errors, times the root of their number


def allowance(samples: float) -> float:
    """The factor for a width that was found from so many independent errors: one standard error of it."""
    return float(1 + ERROR_OF_QUANTILE / max(samples, 1) ** 0.5)
