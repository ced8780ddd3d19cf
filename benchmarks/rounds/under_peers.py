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

    step, model, is_open, has_loader = contextlib.ExitStack(), None, False, False
    steps = itertools.count(1)
    os._exit = sys.exit  # TraceML sends its last figures as Python ends
    iterate = torch.utils.data.DataLoader.__iter__

    def note_loader(loader):
        nonlocal has_loader
        has_loader = True
        return iterate(loader)

    def begin(module, _=None):
        nonlocal model, is_open
        if not is_open and (model is not None or torch.is_grad_enabled()):
            model, is_open = module if model is None else model, True
            step.enter_context(traceml.trace_step(model))

    def end(*_):
        nonlocal is_open
        step.close()
        is_open = False
        if next(steps) == ENOUGH_FOR_TRACEML:
            sys.exit(0)
        if model is not None and not has_loader:
            begin(model)

    torch.utils.data.DataLoader.__iter__ = note_loader
    traceml.init(mode="auto")
    register_module_forward_pre_hook(begin)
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
