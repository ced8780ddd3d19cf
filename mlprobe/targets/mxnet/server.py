"""The scheduler or a KVStore server: in those roles, importing MXNet serves until the job ends."""

import mxnet  # noqa: F401
