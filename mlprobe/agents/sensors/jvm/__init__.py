"""JVM stacks and Spark's event log."""
