"""Converters from a torch network to the runtimes' files. Only exporting imports them."""
