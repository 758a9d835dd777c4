"""The reference game. The learned path never imports it."""
