"""Spark: its tasks and stages, and task slots as workers."""
