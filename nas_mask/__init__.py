"""Finds the best small object detector for your data and device. Start at `nas_mask.api`."""

__version__ = "0.8.1"
