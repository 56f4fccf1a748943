"""The reference check, ablations and the report."""
