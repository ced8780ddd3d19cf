"""Python stacks, their source lines and garbage collection."""
