"""The `trimline` command. `main` holds the arguments, and each subcommand is a module with a `run`."""
