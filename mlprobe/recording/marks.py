"""The page in which `mlprobe.step` counts. A job may have another release of mlprobe than ours."""

import struct

MAGIC = b"mlprobe.step 1\0\0"
# The steps, their samples, and the monotonic clock's microseconds at the first.
MARKS = struct.Struct("=16sqqq")
