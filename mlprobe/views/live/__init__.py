"""The live view: what it shows, and the three places where it can be shown."""
