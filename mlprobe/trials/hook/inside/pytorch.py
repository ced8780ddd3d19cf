"""Watches a PyTorch job: its steps, its losses, what its model is fed, and whether it learns."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from .changes import Changes
from .log import Log
from .patching import around

# Of each sample and of each weight tensor, this many numbers are read.
_OF_A_SAMPLE, _OF_A_WEIGHT = 512, 64
_MOST_SAMPLES = 100_000
# A job that makes this many calls without a backward pass is not looked at any longer.
_MOST_SEARCHED_CALLS = 20_000
# A flip with even odds would escape this many draws of two samples once in 16,000 runs.
_DRAWS = 8
_PROBE_S = 2.0


class PyTorch:
    def __init__(self, torch: Any, log: Log, changes: Changes) -> None:
        self._torch, self._log, self._changes = torch, log, changes
        compiler = getattr(torch, "compiler", None)
        self._is_compiling = getattr(compiler, "is_compiling", bool)
        self._models: dict[int, Any] = {}
        self._optimizers: dict[int, Any] = {}
        self._datasets: dict[int, Any] = {}
        self._is_searching = True
        self._searched_calls = 0
        self._in_backward = False
        self._awaits_batch = True
        self._passes = self._usual_passes = 0  # the backward passes of this step, and of the last
        self._unscaled: Any = None
        self._late_weights: Any = None

        # A module calls this attribute, if it has one, in place of `_call_impl`. Unlike a hook, it
        # lies outside what `torch.compile` traces, and is neither copied nor pickled.
        self._searcher = lambda module, /, *a, **k: self._search(module, a, k)
        torch.nn.Module._compiled_call_impl = self._searcher
        around("torch.nn.Module.compile", self._compile)
        around("torch.autograd.backward", self._backward)
        around("torch.amp.GradScaler.scale", self._scale)
        around("torch.utils.data.DataLoader.__iter__", self._iterate)
        optimizers = sys.modules["torch.optim.optimizer"]
        getattr(optimizers, "register_optimizer_step_post_hook", bool)(self._stepped)
        log.wait_for_device = self._wait_for_device
        log.at_late_step.append(self._note_weights)
        log.at_last_step += [self._compare_weights, self._probe_datasets]

    def _search(self, module: Any, arguments: Any, named: Any) -> Any:
        """Finds the outermost modules that train, until the first backward pass."""
        if self._is_compiling():
            return module._call_impl(*arguments, **named)
        self._searched_calls += 1
        self._is_searching = self._searched_calls < _MOST_SEARCHED_CALLS
        self._torch.nn.Module._compiled_call_impl = None
        try:
            if self._torch.is_grad_enabled() and any(p.requires_grad for p in module.parameters()):
                self._models[id(module)] = module
                self._forward(module, arguments, named)
            return (module._compiled_call_impl or module._call_impl)(*arguments, **named)
        finally:
            if self._is_searching:
                self._torch.nn.Module._compiled_call_impl = self._searcher

    def _compile(self, call: Any, module: Any, /, *arguments: Any, **named: Any) -> None:
        call(module, *arguments, **named)
        self._models[id(module)] = module
        self._watch(module)

    def _end_search(self) -> None:
        self._is_searching = False
        self._torch.nn.Module._compiled_call_impl = None
        inner = {id(part) for model in self._models.values() for part in list(model.modules())[1:]}
        self._models = {key: model for key, model in self._models.items() if key not in inner}
        for model in self._models.values():
            if model._compiled_call_impl is None:
                self._watch(model)

    def _watch(self, model: Any) -> None:
        call = vars(model).get("_compiled_call_impl") or model._call_impl

        def watched(*arguments: Any, **named: Any) -> Any:
            if self._is_compiling():
                return call(*arguments, **named)
            if self._torch.is_grad_enabled() and not self._in_backward:
                self._forward(model, arguments, named)
            # The search must not see the modules within, least of all while they are compiled.
            if self._is_searching:
                self._end_search()
            return call(*arguments, **named)

        vars(model)["_compiled_call_impl"] = watched

    def _forward(self, model: Any, arguments: Any, named: Any) -> None:
        self._changes.before_loop(model=model)
        if self._awaits_batch and not self._log.is_done:
            self._awaits_batch = False
            began = time.monotonic()
            with contextlib.suppress(Exception):  # such as a sparse or a nested tensor
                self._note_batch(next(self._tensors((arguments, named))))
            self._log.own_s += time.monotonic() - began
        self._changes.enter_forward(model, last=self._passes + 1 >= self._usual_passes)

    def _tensors(self, value: Any) -> Iterator[Any]:
        if isinstance(value, self._torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple, Mapping)):
            for part in value.values() if isinstance(value, Mapping) else value:
                yield from self._tensors(part)

    def _note_batch(self, batch: Any) -> None:
        self._log.samples += len(batch)
        self._log.elements += batch.numel()
        if self._log.samples <= _MOST_SAMPLES:
            rows = batch.detach().reshape(len(batch), -1)
            kept = rows[:, :: rows.shape[1] // _OF_A_SAMPLE | 1].clone()
            self._log.add("rows", partial(self._fingerprints, kept))

    def _fingerprints(self, rows: Any) -> list[float]:
        factors = self._torch.arange(1, rows.shape[1] + 1, device="cpu").double().sin()
        return list((rows.cpu().real.double() * factors).sum(1).tolist())

    def _scale(self, call: Any, scaler: Any, outputs: Any) -> Any:
        self._unscaled = outputs
        return call(scaler, outputs)

    def _backward(self, call: Any, tensors: Any, *arguments: Any, **named: Any) -> Any:
        # Checkpointing makes backward passes within the job's own.
        if self._in_backward or self._is_compiling():
            return call(tensors, *arguments, **named)
        self._changes.before_loop()
        self._changes.leave_forward()
        if self._is_searching:
            self._end_search()
        losses = tensors if self._unscaled is None else self._unscaled
        self._unscaled = None
        for loss in self._tensors(losses):
            if loss.numel() == 1:
                self._log.add_loss(loss.detach().clone())
        self._in_backward = True
        try:
            return call(tensors, *arguments, **named)
        finally:
            self._in_backward = False
            self._awaits_batch = True
            self._passes += 1
            self._log.step("backward pass")

    def _stepped(self, optimizer: Any, *_: Any) -> None:
        if not self._is_compiling():
            self._optimizers[id(optimizer)] = optimizer
            self._changes.leave_forward()
            if 0 < self._passes < self._usual_passes:
                self._changes.stepped_early()
            self._passes, self._usual_passes = 0, self._passes or self._usual_passes
            self._log.step("optimizer step")

    def _iterate(self, call: Any, loader: Any) -> Any:
        if not isinstance(loader.dataset, self._torch.utils.data.IterableDataset):
            self._datasets[id(loader.dataset)] = loader.dataset
        return call(loader)

    def _wait_for_device(self) -> None:
        if self._torch.cuda.is_initialized():
            self._torch.cuda.synchronize()

    def _weights(self) -> Any:
        groups = (group for one in self._optimizers.values() for group in one.param_groups)
        weights = [weight for model in self._models.values() for weight in model.parameters()]
        pieces = []
        for weight in weights or [weight for group in groups for weight in group["params"]]:
            whole = weight.detach()
            flat = (whole.to_local() if hasattr(whole, "to_local") else whole).flatten()
            pieces.append(flat[:: len(flat) // _OF_A_WEIGHT | 1].cpu().double())
        return self._torch.cat(pieces).clone()

    def _note_weights(self) -> None:
        self._late_weights = self._weights()

    def _compare_weights(self) -> None:
        moves = self._weights() - self._late_weights
        self._log.add("weights", (float((moves != 0).double().mean()), float(moves.norm())))

    def _probe_datasets(self) -> None:
        """Whether a sample is drawn anew each time. A run may be too short to meet one twice."""
        deadline = time.monotonic() + _PROBE_S
        for dataset in self._datasets.values():
            for index in range(min(len(dataset), 2)):
                first = self._content(dataset[index])
                for _ in range(_DRAWS - 1):
                    if self._content(dataset[index]) != first:
                        self._log.add("augments", True)
                        return
                    if time.monotonic() > deadline:
                        return
        if self._datasets:
            self._log.add("augments", False)

    def _content(self, sample: Any) -> Any:
        if isinstance(sample, (list, tuple, Mapping)):
            parts = sample.values() if isinstance(sample, Mapping) else sample
            return [self._content(part) for part in parts]
        if hasattr(sample, "tobytes"):
            return sample.tobytes()
        if isinstance(sample, self._torch.Tensor):
            return self._fingerprints(sample.detach().reshape(1, -1).nan_to_num())
        return repr(sample) if isinstance(sample, (str, int, float)) else None
