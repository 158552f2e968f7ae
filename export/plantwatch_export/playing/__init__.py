"""History through the engine, for training, replay and seeding."""
