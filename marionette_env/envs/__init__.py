"""The running episodes, and their Gymnasium and stable-baselines3 interfaces."""

from marionette_env.migrations import register_moved_modules

register_moved_modules()
