"""Runs an unchanged PyTorch script under TraceML or torch.profiler: under_peers.py TOOL SCRIPT.

Both need to be told where a step is, so each optimizer step ends one. TraceML's users put all of a
loop's body in the step, except the call of a DataLoader, and this does the same.
"""

import contextlib
import itertools
import os
import runpy
import sys
import time

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

TOOL, SCRIPT = sys.argv[1:]
PROFILED_S, FEWEST_STEPS = 0.5, 3
# It is sure of its diagnosis from 20 steps.
ENOUGH_FOR_TRACEML = 25


def mark_steps_for_traceml():
    import traceml_ai as traceml

    traceml.init(mode="auto")
    step, steps = contextlib.ExitStack(), itertools.count(1)
    model, has_stepped, has_loader, is_open = None, False, False, False
    # TraceML gives no diagnosis unless it has timed a loader.
    stand_in = iter(torch.utils.data.DataLoader(range(ENOUGH_FOR_TRACEML)))
    batches = torch.utils.data.dataloader._BaseDataLoaderIter
    fetch = batches.__next__

    def note_model(module, _):
        nonlocal model
        if model is None and torch.is_grad_enabled():
            model = module

    def begin():
        nonlocal is_open
        if has_stepped and not is_open:
            is_open = True
            step.enter_context(traceml.trace_step(model))

    def fetch_and_begin(iterator):
        nonlocal has_loader
        batch, has_loader = fetch(iterator), True
        begin()
        return batch

    def end(*_):
        nonlocal has_stepped, has_loader, is_open
        step.close()
        has_stepped, is_open = True, False
        if next(steps) == ENOUGH_FOR_TRACEML:
            sys.exit(0)
        if not has_loader:
            next(stand_in)
            has_loader = False

    batches.__next__ = fetch_and_begin
    register_module_forward_pre_hook(note_model)
    register_optimizer_step_post_hook(end)


def profile_a_few_steps():
    profiler, times = torch.profiler.profile(), []

    def after_step(*_):
        times.append(time.monotonic())
        if len(times) == 1:
            profiler.start()
        elif len(times) > FEWEST_STEPS and times[-1] - times[0] > PROFILED_S:
            profiler.stop()
            top = max(profiler.key_averages(), key=lambda row: row.self_cpu_time_total)
            share = top.self_cpu_time_total / 1e6 / (times[-1] - times[0])
            print(f"Slowest: {top.key} {share:.0%}", flush=True)
            os._exit(0)

    register_optimizer_step_post_hook(after_step)


{"TraceML": mark_steps_for_traceml, "torch.profiler": profile_a_few_steps}[TOOL]()
sys.argv, sys.path[0] = [SCRIPT], os.getcwd()
runpy.run_path(SCRIPT, run_name="__main__")
