"""TCP flows, packets and RDMA counters."""
