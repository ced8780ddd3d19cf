"""Other tools' files, read into the tables of a recording. Agents use these too: no pandas."""
