"""Keeps credentials out by keeping only what a reader needs to recognise a command or a line.

Rows are masked as they are written, and again as they are read, for the sake of older recordings.
So masking what is already masked must change nothing.
"""
