"""Experiments on a job: brief runs with and without each change, and what each change bought."""
