"""Stage one: the recording of one node becomes a `Node`, with series for processes and flows."""
