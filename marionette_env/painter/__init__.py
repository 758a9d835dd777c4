"""The video diffusion model that paints the control image. Importing it loads diffusers."""
