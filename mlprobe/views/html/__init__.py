"""Pages, each one file that needs no network."""
