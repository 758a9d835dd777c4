"""Height fields: looking them up, and making them."""
