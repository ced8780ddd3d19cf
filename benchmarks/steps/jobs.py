"""Training loops as people write them, each keeping its own record.

Usage: jobs.py SHAPE STEPS PAUSE_S RECORD_FILE. A step does real work, and then pauses as if it
waited for a device.
"""

import collections
import contextlib
import json
import os
import socket
import subprocess
import sys
import time

SHAPE, STEPS, PAUSE_S, RECORD_FILE = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), sys.argv[4]
EPOCHS = 4 if STEPS >= 40 else 1
RANK = int(os.environ.get("RANK", 0))


class Record:
    def __init__(self):
        self.steps, self.sections = [], collections.defaultdict(list)

    def begin(self):
        open(f"{RECORD_FILE}.began", "w").close()
        self.started_at = self.last = time.time()

    def resume(self):
        self.last = time.time()

    def step(self):
        self.steps.append((self.last, now := time.time()))
        self.last = now

    @contextlib.contextmanager
    def section(self, name):
        start = time.time()
        yield
        self.sections[name].append((start, time.time()))

    def end(self):
        self.ended_at = time.time()
        with open(RECORD_FILE, "a") as file:
            file.write(json.dumps(vars(self) | {"rank": RANK}) + "\n")


record = Record()


def work(pause_s=PAUSE_S):
    sum(n * n for n in range(8000))
    time.sleep(pause_s)


def plain_for():
    record.begin()
    for _ in range(STEPS):
        work()
        record.step()


def plain_while():
    record.begin()
    done = 0
    while done < STEPS:
        work()
        done += 1
        record.step()


def plain_epochs():
    from tqdm import tqdm

    batches = list(range(STEPS // EPOCHS))
    record.begin()
    for _epoch in range(1, EPOCHS + 1):
        for _i, _batch in enumerate(tqdm(batches, file=sys.stdout)):
            work()
            record.step()


def marked():
    import mlprobe

    record.begin()
    while len(record.steps) < STEPS:
        work()
        mlprobe.step(samples=32)
        record.step()


def empty():
    """Only its ends are recorded, since it may make millions of steps."""
    record.begin()
    for _ in range(STEPS):
        time.sleep(PAUSE_S)
    record.count = STEPS


def _model():
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(
                torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)
            )

        def forward(self, x, pause_s=PAUSE_S):
            if pause_s:
                time.sleep(pause_s)
            return self.layers(x)

    torch.set_num_threads(1)
    model = Net()
    return torch, model, torch.optim.Adam(model.parameters())


def torch_loader():
    torch, model, optimizer = _model()
    rows = [torch.randn(256)] * (STEPS // EPOCHS * 64)
    loader = torch.utils.data.DataLoader(rows, batch_size=64)

    def evaluate():
        with torch.no_grad():
            for _ in range(len(loader) // 4):
                model(x)

    record.begin()
    for _epoch in range(EPOCHS):
        record.resume()
        for x in loader:
            record.sections["data"].append((record.last, time.time()))
            with record.section("forward"):
                loss = model(x).square().mean()
            with record.section("backward"):
                loss.backward()
            with record.section("optimizer"):
                optimizer.step()
                optimizer.zero_grad()
            record.step()
        with record.section("evaluation"):
            evaluate()


def torch_accumulation():
    torch, model, optimizer = _model()
    x = torch.randn(64, 256)
    record.begin()
    for _ in range(STEPS):
        for _ in range(12):
            model(x, PAUSE_S / 12).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        record.step()


def torch_every_fourth():
    torch, model, optimizer = _model()
    x = torch.randn(64, 256)
    record.begin()
    for i in range(4 * STEPS):
        model(x, PAUSE_S / 4).square().mean().backward()
        if i % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()
            record.step()


def torch_two_passes():
    torch, model, optimizer = _model()
    x = torch.randn(64, 256, requires_grad=True)
    record.begin()
    for _ in range(STEPS):
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        slope.square().mean().backward()
        optimizer.step()
        record.step()


def torch_uncountable():
    torch, model, optimizer = _model()
    x = torch.randn(64, 256)
    record.begin()
    while len(record.steps) < STEPS:
        model(x).square().mean().backward()
        optimizer.step()
        record.step()


def torch_slow_step():
    """Rank 1 stalls once, late. Run it under torchrun."""
    torch, model, optimizer = _model()
    torch.distributed.init_process_group("gloo")
    model, x = torch.nn.parallel.DistributedDataParallel(model), torch.randn(8, 256)
    record.slow = {"index": STEPS * 9 // 10 + 17, "rank": 1}
    record.begin()
    for step in range(STEPS):
        if record.slow == {"index": step, "rank": RANK}:
            time.sleep(0.5)
        model(x).square().mean().backward()
        optimizer.step()
        record.step()


def plain_slow_step():
    """The same with two ranks that meet over a socket after each step."""
    if "RANK" not in os.environ:
        with socket.create_server(("127.0.0.1", 0)) as server:
            ends = [socket.create_connection(server.getsockname()), server.accept()[0]]
        command = [sys.executable, *sys.argv]
        ranks = [
            subprocess.Popen(command, stdin=end, env=os.environ | {"RANK": str(rank)})
            for rank, end in enumerate(ends)
        ]
        sys.exit(max(rank.wait() for rank in ranks))
    peer = socket.socket(fileno=0)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    record.slow = {"index": STEPS * 9 // 10 + 17, "rank": 1}
    record.begin()
    for step in range(STEPS):
        time.sleep(0.5 if record.slow == {"index": step, "rank": RANK} else PAUSE_S)
        peer.sendall(bytes(1000))
        peer.recv(1000, socket.MSG_WAITALL)
        record.step()


def lightning():
    import lightning

    torch, model, optimizer = _model()

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return model(batch).square().mean()

        def configure_optimizers(self):
            return optimizer

        def on_train_start(self):
            record.begin()

        def on_train_batch_end(self, _outputs, _batch, index):
            if index % 2:
                record.step()

    loader = torch.utils.data.DataLoader([torch.randn(64, 256)] * (STEPS // EPOCHS * 2), None)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(max_epochs=EPOCHS, accumulate_grad_batches=2, **quiet).fit(Module(), loader)


def transformers():
    import transformers

    torch, model, _ = _model()

    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, x):
            return {"loss": self.model(x, PAUSE_S / 2).square().mean()}

    class Clock(transformers.TrainerCallback):
        def on_train_begin(self, *_, **__):
            record.begin()

        def on_step_end(self, *_, **__):
            record.step()

    settings = transformers.TrainingArguments(
        os.path.dirname(RECORD_FILE),
        num_train_epochs=EPOCHS,
        gradient_accumulation_steps=2,
        save_strategy="no",
        use_cpu=True,
        report_to=[],
    )
    rows = [{"x": torch.randn(256)}] * (STEPS // EPOCHS * 16)
    transformers.Trainer(Module(), settings, train_dataset=rows, callbacks=[Clock()]).train()


def jax():
    import jax

    @jax.jit
    def update(w, x):
        return w - 0.01 * jax.grad(lambda w: jax.numpy.tanh(x @ w).mean())(w)

    w, x = jax.numpy.ones((256, 256)), jax.numpy.ones((128, 256))
    record.begin()
    for _ in range(STEPS):
        w = update(w, x).block_until_ready()
        time.sleep(PAUSE_S)
        record.step()


def keras():
    import keras
    import numpy

    class Clock(keras.callbacks.Callback):
        def on_train_begin(self, *_, **__):
            record.begin()

        def on_epoch_begin(self, *_, **__):
            record.resume()

        def on_train_batch_end(self, *_, **__):
            time.sleep(PAUSE_S)
            record.step()

    model = keras.Sequential([keras.layers.Dense(64), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    x = numpy.ones((STEPS // EPOCHS * 32, 64), "f4")
    model.fit(x, x[:, 0], epochs=EPOCHS, verbose=0, callbacks=[Clock()])


def tensorflow():
    import tensorflow as tf

    w = tf.Variable(tf.ones((256, 256)))

    @tf.function
    def update(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.tanh(x @ w))
        w.assign_sub(0.01 * tape.gradient(loss, w))

    dataset = tf.data.Dataset.from_tensors(tf.ones((128, 256))).repeat(STEPS // EPOCHS)
    record.begin()
    for _epoch in range(EPOCHS):
        record.resume()
        for _step, x in enumerate(dataset):
            update(x)
            time.sleep(PAUSE_S)
            record.step()


def mxnet():
    import mxnet as mx

    net, x = mx.gluon.nn.Dense(256, in_units=256), mx.nd.ones((128, 256))
    net.initialize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
    record.begin()
    for _ in range(STEPS):
        with mx.autograd.record():
            loss = net(x).tanh().mean()
        loss.backward()
        trainer.step(128)
        loss.wait_to_read()
        time.sleep(PAUSE_S)
        record.step()


def _boosted(*_):
    time.sleep(PAUSE_S)
    record.step()


def _table():
    import numpy

    x = numpy.random.default_rng(0).standard_normal((2000, 10))
    return x, numpy.sin(x).sum(axis=1)


def xgboost():
    import xgboost

    class Clock(xgboost.callback.TrainingCallback):
        after_iteration = _boosted

    rows = xgboost.DMatrix(*_table())
    record.begin()
    xgboost.train({"nthread": 1, "max_depth": 3}, rows, STEPS, callbacks=[Clock()])


def lightgbm():
    import lightgbm

    rows = lightgbm.Dataset(*_table(), params={"verbose": -1}).construct()
    record.begin()
    settings = {"num_threads": 1, "verbose": -1}
    lightgbm.train(settings, rows, STEPS, callbacks=[_boosted], keep_training_booster=True)


def _spark():
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    for name in ("host", "bindAddress"):
        builder = builder.config(f"spark.driver.{name}", "127.0.0.1")
    rows = builder.getOrCreate().sparkContext.parallelize(range(1000), 1).cache()
    rows.count()
    return rows


def spark():
    rows = _spark()
    record.begin()
    for _ in range(STEPS):
        rows.map(lambda n: n or time.sleep(PAUSE_S) or 0).sum()
        record.step()


def spark_jobs():
    """Its loop cannot be counted, as MLlib's and a Scala program's cannot."""
    rows = _spark()
    record.begin()
    while len(record.steps) < STEPS:
        rows.map(lambda n: n or time.sleep(PAUSE_S) or 0).treeAggregate(0, max, max)
        record.step()


if __name__ == "__main__":
    globals()[SHAPE]()
    record.end()
