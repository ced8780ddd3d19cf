"""Basic dataflow: PySpark on a standalone cluster."""
