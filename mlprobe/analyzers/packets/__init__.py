"""What packets show: a capture on its own, or what the packet sensor adds to a run."""
