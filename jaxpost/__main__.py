"""`python -m jaxpost` is the command."""

from jaxpost.cli.main import as_process

if __name__ == "__main__":
    as_process()
