"""Counts steps from outside: the turns of loops, backward passes, and the job's own marks."""
