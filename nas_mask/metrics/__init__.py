"""Accuracy and cost of a detector."""
