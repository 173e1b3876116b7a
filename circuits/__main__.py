"""`python -m circuits` is the `circuits` command."""

from circuits.cli.main import main

main()
