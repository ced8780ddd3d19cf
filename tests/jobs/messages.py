"""Traffic of known sizes, over TCP and UDP."""

import json
import os
import socket
import sys
import time

HOST = os.environ.get("MASTER_ADDR", "127.0.0.1")
TCP_PORT, UDP_PORT = 29500, 29501
REQUEST_BYTES, REPLY_BYTES, ROUNDS = 300_000, 50, 40
# The larger is cut into fragments on an Ethernet.
DATAGRAM_BYTES = (600, 5000)
SECRET = b"our payload "


def filled(size):
    return (SECRET * size)[:size]


def connect(host):
    while True:
        try:
            return socket.create_connection((host, TCP_PORT))
        except OSError:
            time.sleep(0.05)


def pair(host=HOST):
    """Rank 1 sends requests over TCP, and datagrams with each. Rank 0 answers."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    udp = socket.socket(family, socket.SOCK_DGRAM)
    if os.environ["RANK"] == "0":
        udp.bind(("", UDP_PORT))
        stream, _ = socket.create_server(("", TCP_PORT), family=family).accept()
        while stream.recv(REQUEST_BYTES, socket.MSG_WAITALL):
            for _ in DATAGRAM_BYTES:
                udp.recv(1 << 16)
            stream.sendall(filled(REPLY_BYTES))
    else:
        stream, request = connect(host), filled(REQUEST_BYTES)
        for _ in range(ROUNDS):
            for size in DATAGRAM_BYTES:
                udp.sendto(filled(size), (host, UDP_PORT))
            stream.sendall(request)
            stream.recv(REPLY_BYTES, socket.MSG_WAITALL)
            time.sleep(0.05)
    stream.close()
    time.sleep(0.5)


def flood(port, seconds, pause_s=0):
    """Datagrams to itself, from the first moment on, with TCP beside them."""
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.bind((HOST, int(port)))
    listener = socket.create_server((HOST, int(port)))
    near, (far, _) = socket.create_connection((HOST, int(port))), listener.accept()
    payload, count, end = filled(1000), 0, time.monotonic() + float(seconds)
    while time.monotonic() < end:
        count += 1
        udp.sendto(payload, (HOST, int(port)))
        udp.recv(2000)
        near.send(payload[:200])
        far.recv(2000)
        if float(pause_s):
            time.sleep(float(pause_s))
    print(json.dumps({"udp_bytes": count * len(payload), "rounds": count}))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
