"""The sources of facts, with a folder for each family."""
