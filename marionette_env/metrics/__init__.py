"""Measuring a world model against recordings and against the game."""
