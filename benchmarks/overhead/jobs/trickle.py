"""Two light workers that keep making what an agent could hoard: threads, children, connections."""

import json
import os
import socket
import subprocess
import sys
import threading
import time

listener = socket.create_server(("127.0.0.1", 0))
link = socket.create_connection(listener.getsockname())
if child := os.fork():
    link = listener.accept()[0]
ends_at = time.monotonic() + float(sys.argv[1])
step = 0
while time.monotonic() < ends_at:
    step += 1
    link.sendall(json.dumps(list(range(100))).encode())
    if not link.recv(4096):
        break
    time.sleep(0.1)
    if child and step % 20 == 0:
        threading.Thread(target=subprocess.run, args=[["sleep", "1"]]).start()
        with socket.create_connection(listener.getsockname()) as near, listener.accept()[0]:
            near.sendall(b"hello")
            time.sleep(0.2)
