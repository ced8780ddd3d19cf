"""Runs a command so that its writes are thrown away, it reaches nothing, and it leaves nothing."""
