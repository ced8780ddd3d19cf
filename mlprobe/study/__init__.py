"""Runs the reference trainers over a grid of settings, and compares them."""
