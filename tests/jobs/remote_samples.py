"""The loaders fetch each small sample from a distant object store in turn.

After pytorch issue 158218. Lab node 0 trains, and node 1 is the store. --fixed fetches a batch's
samples at once.
"""

import http.client
import http.server
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import own_clock

STORE = ("10.77.0.2", 9000)
local = threading.local()


class Store(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1024\r\n\r\n" + os.urandom(1024))
        if self.path == "/done":
            threading.Thread(target=self.server.shutdown).start()

    def log_message(self, *_):
        pass


def fetch(key):
    if not hasattr(local, "link"):
        local.link = http.client.HTTPConnection(*STORE)
    local.link.request("GET", f"/{key}")
    return local.link.getresponse().read()


def train():
    import torch
    from torch import nn

    class Bucket(torch.utils.data.Dataset):
        pool = None

        def __len__(self):
            return 16 * 40

        def __getitem__(self, index):
            return torch.frombuffer(bytearray(fetch(index)), dtype=torch.uint8) / 255, index % 10

        def __getitems__(self, indices):
            if "--fixed" in sys.argv:
                self.pool = self.pool or ThreadPoolExecutor(16)
                return list(self.pool.map(self.__getitem__, indices))
            return [self[index] for index in indices]

    model = nn.Sequential(
        nn.Linear(1024, 2048), nn.ReLU(), nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 10)
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(Bucket(), batch_size=16, num_workers=2)
    started_at = time.time()
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    own_clock.note(started_at, role="worker", steps=len(loader))
    fetch("done")


if os.environ["RANK"] == "1":
    http.server.ThreadingHTTPServer.request_queue_size = 64
    http.server.ThreadingHTTPServer(STORE, Store).serve_forever()
else:
    train()
