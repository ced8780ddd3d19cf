"""One file for each source of facts."""
