"""Errors, files and validated values that every other package uses."""
