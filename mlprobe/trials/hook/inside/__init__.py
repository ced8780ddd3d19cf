"""What runs inside a trial's job. It needs only Python 3.8, and imports nothing of mlprobe's.

It reads `plan.json` in the run's folder, and writes a file of events there for each process.
"""

from __future__ import annotations

import json
import os
from typing import Any

from . import seeds
from .changes import Changes
from .log import Log
from .patching import after_import, around, before_import
from .pytorch import PyTorch


def start(folder: str) -> None:
    with open(os.path.join(folder, "plan.json")) as file:
        plan = json.load(file)
    log = Log(folder, plan)
    seeds.plant()
    if plan["reseeded"]:
        log.at_first_step.append(seeds.stray)
    changes = Changes(plan["changes"], log)
    after_import("torch", lambda torch: PyTorch(torch, log, changes))

    def expect_steps() -> None:
        log.add("expects_steps", True)
        log.flush()

    for framework in ("torch", "keras"):
        before_import(framework, expect_steps)

    def marked(call: Any, *arguments: Any, **named: Any) -> None:
        changes.before_loop()
        log.step("marked step")
        call(*arguments, **named)

    def keras_begins(call: Any, callbacks: Any, logs: Any = None) -> None:
        changes.before_loop()
        call(callbacks, logs)

    def keras_batch(call: Any, callbacks: Any, batch: int, logs: Any = None) -> None:
        call(callbacks, batch, logs)
        if logs and "loss" in logs:
            log.add_loss(logs["loss"])
        log.step("Keras batch")

    around("mlprobe.marker.step", marked)
    around("keras.src.callbacks.callback_list.CallbackList.on_train_begin", keras_begins)
    around("keras.src.callbacks.callback_list.CallbackList.on_train_batch_end", keras_batch)
