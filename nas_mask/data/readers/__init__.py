"""One reader per label format, each yielding a `Listing`."""
