"""`python -m jaxpost` is the command."""

from jaxpost.cli.main import main

if __name__ == "__main__":
    main()
