"""`python -m profilecov`."""

from profilecov.cli import main

main()
