"""Results as lines and tables for people."""
