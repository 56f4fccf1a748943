"""The command line: each command is a thin call of a function in `nas_mask.api`."""
