"""The running episodes, and their Gymnasium and stable-baselines3 interfaces."""
