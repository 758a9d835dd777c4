"""Writes recordings in other tools' formats."""

from marionette_env.exporters.arrays import export_arrays
from marionette_env.exporters.bvh import export_bvh
from marionette_env.exporters.common import ExportReport
from marionette_env.exporters.minari_dataset import export_minari

__all__ = ["ExportReport", "export_arrays", "export_bvh", "export_minari"]
