"""Reads the inside of a step from outside: modules, operators, shapes and settings."""
