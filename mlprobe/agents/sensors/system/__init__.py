"""Processes, threads, memory and the machine, from /proc and cgroups."""
