"""The built-in models, one family to a file."""
