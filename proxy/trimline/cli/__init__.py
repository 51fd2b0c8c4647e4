"""The `trimline` command.

`main` defines the arguments. It then imports only the module that is named after the subcommand, and calls its `run`.
So each of `serve`, `run`, `check`, `explain`, `replay`, `trial` and `vocabulary` loads only what it needs.

- `clients` points a command's model calls at the proxy, for `run`.
- `inputs` checks the arguments that subcommands share, and `logs` reads the logs for `replay` and `trial`.
- `terminal` prints safely, and defines `Failure`, which ends a subcommand with a message.
"""
