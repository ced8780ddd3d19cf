"""Starts the job, and stands beside it until it ends."""
