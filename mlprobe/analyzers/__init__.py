"""Plain functions from recordings to an `Analysis`. They never look at the live machine."""
