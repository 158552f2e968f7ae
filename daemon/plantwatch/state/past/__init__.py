"""What happened: events and trends, kept in the folder `past` of the state."""
