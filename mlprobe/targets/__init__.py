"""Reference trainers: one definition of the work, and one folder per platform.

The modules that trainer processes import need only NumPy, so that they also run in MXNet's own
environment. The launcher imports no NumPy: its threads would keep it out of a user namespace.
"""
