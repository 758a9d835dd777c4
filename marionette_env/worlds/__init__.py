"""World folders, and the bundled one in ``arena/``."""
