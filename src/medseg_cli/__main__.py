"""`python -m medseg_cli` is `medseg`."""

from medseg_cli.cli.main import main

if __name__ == "__main__":
    main()
