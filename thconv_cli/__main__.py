"""`python -m thconv_cli` is the same as `thconv`."""

from .commands.main import main

main()
