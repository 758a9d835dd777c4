"""Players, and the ways to train, record and score them."""
