"""Reads other programs' logs: each layout becomes a ``Log``, and one check finds its episodes."""
