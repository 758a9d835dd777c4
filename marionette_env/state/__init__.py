"""Rigs, moves, and the value that holds everything that changes over time."""
