"""Entry point for `python -m gan_zoo`."""

from gan_zoo.cli.main import main

if __name__ == "__main__":
    main()
