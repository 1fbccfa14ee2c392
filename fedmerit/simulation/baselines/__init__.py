"""What the papers compare themselves with. None of it can run on a chain."""
