"""Turns what an earlier release recorded into today's shapes. No other module knows of those.

A table that a recording lacks reads as empty, just as it does when its sensor was off.
"""
