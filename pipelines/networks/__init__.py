"""Architectures, Grad-CAM and the inference runtime."""
