"""Start a trainer's processes on one node or many, and end them together."""
