"""One thin module a subcommand, imported only when it is run."""
