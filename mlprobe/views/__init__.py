"""An `Analysis` as text, pages and files. Views compute nothing."""
