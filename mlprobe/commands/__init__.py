"""One module per verb. Each has `configure(parser)` and `execute(args) -> exit status`."""
