"""Plays bodies on a height field: the frame, the step around it, and what runs them."""
