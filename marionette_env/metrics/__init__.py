"""Measures of a world model. They give numbers: ``scorecard`` chooses sizes, and shows them."""
