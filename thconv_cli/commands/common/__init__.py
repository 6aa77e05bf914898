"""What the commands share: options, config files, the walk over a table, logs and process set-up."""
