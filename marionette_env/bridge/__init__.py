"""From the explicit state to the control image. It has no parameters and needs no display."""
