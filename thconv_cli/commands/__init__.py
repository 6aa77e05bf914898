"""One thin module a subcommand, imported only when it is run, and the pieces that they share."""
