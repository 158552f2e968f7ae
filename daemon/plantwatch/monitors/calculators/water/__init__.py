"""The `cooling_water` calculator: scaling and corrosion indices, cycles of concentration, and states from limits."""
