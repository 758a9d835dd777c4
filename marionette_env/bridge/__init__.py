"""From the explicit state to the screen: so far, the follow camera's direction."""
