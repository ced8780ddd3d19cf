"""The two ends of `--hosts`."""
