"""What the user wrote, checked, and the plan made of it."""
