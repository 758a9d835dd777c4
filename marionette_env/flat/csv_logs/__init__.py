"""Reads a machine's log: a table with a row for each moment, and perhaps a column of times."""
