"""The `jaxpost` command."""
