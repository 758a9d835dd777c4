"""Fitting world models to recordings."""
