"""A network and CPU profiler for training runs."""

__version__ = "0.1.0"
