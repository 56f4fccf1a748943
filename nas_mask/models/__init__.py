"""Architectures as values, and the one builder that turns them into networks."""
