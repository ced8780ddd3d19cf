"""The format on disk. Only `reader` needs pandas."""
