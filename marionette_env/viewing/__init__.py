"""Seeing episodes: panels side by side, video files, and the window to play in."""
