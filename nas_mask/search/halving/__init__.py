"""The default strategy: most candidates are only timed, or trained for a short rung."""
