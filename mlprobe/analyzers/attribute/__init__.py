"""Stage three: each moment of a `Run` gets a cell, and each wait a cause: an `Attribution`."""
