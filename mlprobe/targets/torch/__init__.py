"""Allreduce: PyTorch's DistributedDataParallel on gloo."""
