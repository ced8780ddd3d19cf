"""Jobs that time their own lines.

`python jobs.py NAME SECONDS SKIP` runs for SKIP seconds, then times SECONDS, and prints JSON.
This runs under Python 3.8 and later. Each timed line is followed by `lap()`, which charges the
time since the last call to the line above it.
"""

import asyncio
import collections
import io
import json
import pickle
import random
import sys
import threading
import time

spent = collections.Counter()
marks = [0.0]  # the last lap, and then the times at which the loop began and ended


def lap():
    now = time.perf_counter()
    spent[sys._getframe(1).f_lineno - 1] += now - marks[0]
    marks[0] = now


def turns():
    skipped = time.perf_counter() + float(sys.argv[3])
    while time.perf_counter() < skipped:
        yield
    spent.clear()
    marks[0] = start = time.perf_counter()
    marks.append(time.time())
    while marks[0] < start + float(sys.argv[2]):
        yield
    marks.append(time.time())


def pandas_rows():
    import numpy as np
    import pandas as pd

    table = pd.DataFrame(np.random.randn(5000, 16)).add_prefix("f").assign(key=np.arange(5000) % 50)
    for _ in turns():
        [table.iloc[row][["f1", "f2"]].to_numpy() for row in range(12)]
        lap()
        table.groupby("key").agg(["mean", "std"])
        lap()
        table.sort_values("f3").rolling(20).mean()
        lap()


def scikit_learn():
    import numpy as np
    from sklearn.linear_model import SGDClassifier
    from sklearn.metrics import classification_report
    from sklearn.preprocessing import StandardScaler

    x, y, model = np.random.randn(1000, 40), np.arange(1000) % 5, SGDClassifier()
    for _ in turns():
        scaled = StandardScaler().fit_transform(x)
        lap()
        model.partial_fit(scaled, y, classes=range(5))
        lap()
        classification_report(y, model.predict(scaled), zero_division=0)
        lap()


def descend(depth, work):
    return descend(depth - 1, work) if depth else sum(range(work))


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def recursion():
    sys.setrecursionlimit(10_000)
    for _ in turns():
        descend(3000, 100_000)
        lap()
        fibonacci(21)
        lap()
        [descend(600, 10) for _ in range(20)]
        lap()


def batches():
    while True:
        rows = [random.gauss(0, 1) for _ in range(3000)]
        lap()
        yield rows


def shuffled(source):
    for rows in source:
        random.shuffle(rows)
        lap()
        yield rows


def generators():
    source = shuffled(batches())
    for _ in turns():
        rows = next(source)
        sum(value * value for value in rows for _ in range(4))
        lap()


async def fetch():
    for _ in range(5):
        json.loads(json.dumps([{"id": n, "tags": ["a", "b"]} for n in range(900)]))
        lap()
        await asyncio.sleep(0)


async def score():
    for _ in range(5):
        sorted(random.randrange(1000) for _ in range(4000))
        lap()
        await asyncio.sleep(0)


async def serve():
    for _ in turns():
        await asyncio.gather(fetch(), score(), fetch())


def coroutines():
    asyncio.run(serve())


def pickling():
    value = [{"name": f"row {n}", "values": [n / 3] * 8, "pair": (n, str(n))} for n in range(150)]
    for _ in turns():
        pickle._Pickler(buffer := io.BytesIO()).dump(value)
        lap()
        pickle._loads(buffer.getvalue())
        lap()
        [pickle.dumps(value) for _ in range(15)]
        lap()


def train():
    for _ in turns():
        collections.Counter(random.choice("abcdef") for _ in range(5000))
        lap()
        sorted(range(20_000), key=lambda n: -n)
        lap()
        time.sleep(0.001)
        lap()


def second_thread():
    thread = threading.Thread(target=train)
    thread.start()
    thread.join()


def short_lines():
    """Each line takes some tens of microseconds."""
    text = json.dumps(list(range(300)))
    for _ in turns():
        json.loads(text)
        lap()
        random.sample(range(1000), 100)
        lap()
        fibonacci(12)
        lap()


def metric_every_step():
    """A PyTorch loop as people write it, with a scikit-learn report at each step."""
    import torch
    from sklearn.metrics import classification_report
    from torch import nn

    rows, labels = torch.randn(20_000, 64), torch.randint(10, (20_000,))
    model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 512), nn.Linear(512, 10))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in turns():
        out = model(rows[(batch := torch.randint(20_000, (48,)))])
        lap()
        optimizer.zero_grad() or nn.functional.cross_entropy(out, labels[batch]).backward()
        lap()
        optimizer.step()
        lap()
        classification_report(labels[batch].numpy(), out.argmax(1).numpy(), zero_division=0)
        lap()


# Each job, and the packages that it needs.
JOBS = {
    pandas_rows: ["pandas"],
    scikit_learn: ["sklearn"],
    recursion: [],
    generators: [],
    coroutines: [],
    pickling: [],
    second_thread: [],
    short_lines: [],
    metric_every_step: ["sklearn", "torch"],
}

if __name__ == "__main__":
    globals()[sys.argv[1]]()
    shares = {line: seconds / sum(spent.values()) for line, seconds in spent.items()}
    print(json.dumps({"start": marks[-2], "end": marks[-1], "shares": shares}))
