"""The frame loop, and its Gymnasium and stable-baselines3 faces."""
