"""Painters turn the control image into a picture. The bundled one is a video diffusion model."""

from marionette_env.painter.protocol import Painter

__all__ = ["Painter"]
