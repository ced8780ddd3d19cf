"""Packets, from a capture file or the live sensor, counted into flows."""
