"""Datasets: readers, splits, the image cache and augmentation."""
