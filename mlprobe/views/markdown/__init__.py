"""Reports and comparisons as Markdown."""
