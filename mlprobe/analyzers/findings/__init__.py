"""One detector for each kind of finding."""
