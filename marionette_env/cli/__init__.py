"""The ``marionette`` command. Nothing imports it."""
