"""The `heat_exchanger` calculator: what an exchanger does now, how fouled it is, and when it needs cleaning."""
