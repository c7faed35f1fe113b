"""The `train` command: a run of a `Trainer` over data, which can be stopped and resumed."""
