"""Two ranks that compute, and then swap a few bytes. Usage: two_ranks.py ADDRESS SECONDS."""

import os
import socket
import sys
import time

address, seconds = (sys.argv[1], 29500), float(sys.argv[2])
if os.environ["RANK"] == "0":
    peer = socket.create_server(address).accept()[0]
else:
    while (peer := socket.socket()).connect_ex(address):
        time.sleep(0.05)
peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

ends_at, goes_on = time.monotonic() + seconds, True
while goes_on:
    gradient = sum(number * number for number in range(200_000))
    mine = time.monotonic() < ends_at
    peer.sendall(bytes([mine]) * 1000)
    goes_on = mine & peer.recv(1000, socket.MSG_WAITALL)[0]
