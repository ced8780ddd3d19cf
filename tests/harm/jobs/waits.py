"""Works a little until its input ends, and prints each of the given signals as it gets it."""

import os
import select
import signal
import sys

numbers = set(map(int, sys.argv[2:]))
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready", flush=True)
while not select.select([0], [], [], 0.02)[0]:
    sum(range(20_000))
    while received := signal.sigtimedwait(numbers, 0):
        print("got", received.si_signo, flush=True)
try:
    with open(os.path.join(os.environ["TMPDIR"], "result"), "wb") as file:
        file.write(bytes(20_000))
except OSError as error:
    print(error.strerror)
print("done", sorted(os.listdir("/proc/self/fd")))
sys.exit(int(sys.argv[1]))
