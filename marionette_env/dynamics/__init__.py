"""The learned dynamics, and the protocol that they share with the game."""
