"""A parent that has worked and sent a great deal, says `ready`, and then trickles on while its
child computes. It ends with its standard input."""

import os
import select
import socket
import sys
import time

listener = socket.create_server(("127.0.0.1", 0))
near = socket.create_connection(listener.getsockname())
far, _ = listener.accept()
while time.process_time() < 1:
    near.sendall(bytes(30_000))
    far.recv(30_000, socket.MSG_WAITALL)
if parent := os.fork():
    print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.05 if parent else 0)[0]:
    if parent:
        near.sendall(bytes(100))
        far.recv(100)
    else:
        sum(range(100_000))
