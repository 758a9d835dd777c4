"""Turns motion capture and game logs into recordings."""

from marionette_env.data.importers.arrays import import_arrays
from marionette_env.data.importers.bvh import import_bvh
from marionette_env.data.importers.take import ImportOptions, ImportReport
from marionette_env.data.importers.wildworld import import_wildworld

__all__ = ["ImportOptions", "ImportReport", "import_arrays", "import_bvh", "import_wildworld"]
