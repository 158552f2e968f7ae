"""Machine health: what each signal should read, given the others, and how far it is from that."""
