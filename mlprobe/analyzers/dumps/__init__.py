"""A hang, from the dumps of PyTorch's Flight Recorder."""
