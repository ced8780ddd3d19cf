"""Reads a CPython process through its memory, without pausing it or running anything in it."""
