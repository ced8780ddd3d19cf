"""Grad mode and autocast, which PyTorch keeps for each thread. Any read may raise a `TORN`."""

from mlprobe.agents.sensors.python.cpython.interpreter import Interpreter
from mlprobe.agents.sensors.torch.libraries import Variables
from mlprobe.agents.sensors.torch.tensors import DTYPES, Tensors

UNREAD = -1
# Grad mode, inference mode, forward grad and multithreading are a byte's lowest bits. These are
# their values by default, under `no_grad` and under `inference_mode`.
_USUAL_STATES = (0b1101, 0b1100, 0b0010)
_MOST_NESTING, _MOST_REMEMBERED = 64, 4096


class Modes:
    def __init__(self, interpreter: Interpreter, variables: Variables, tensors: Tensors) -> None:
        self._interpreter, self._variables, self._tensors = interpreter, variables, tensors
        self.knows_grad = False
        self.misfits = 0
        self._autocasts: dict[tuple[int, int], str] = {}

    def grad(self, thread: dict[str, list[int]]) -> int:
        if not (places := thread.get("autograd_state")):
            return UNREAD
        # In newer releases other fields come first, and the flags are in its last word.
        size = self._variables.thread_locals["autograd_state"][1][0].size
        flags = self._interpreter.read(places[0] + max(size - 8, 0), 1)[0]
        if not flags:  # the thread has not used it yet
            return UNREAD
        self.knows_grad = self.knows_grad or flags & 15 in _USUAL_STATES
        self.misfits += not self.knows_grad
        return flags & 1 if self.knows_grad else UNREAD

    def autocast(self, thread: dict[str, list[int]], site: int, in_operator: bool) -> str:
        """A dtype, "off", or empty. `site` is the instruction that the model was called from."""
        read = self._interpreter.read
        if not (places := thread.get("autocast_nesting")):
            return ""
        if not (nesting := int.from_bytes(read(places[0], 4), "little")):
            return "off"
        keys, dtypes = thread.get("dispatch_keys"), thread.get("autocast_dtypes")
        if nesting > _MOST_NESTING or not (keys and dtypes and self._tensors.autocast_bits):
            return ""
        changed = self._interpreter.word(keys[0] + 8)  # from the keys that are excluded by default
        if len(self._autocasts) >= _MOST_REMEMBERED:
            self._autocasts.clear()
        for device, bit in self._tensors.autocast_bits.items():
            if changed >> bit & 1:
                self._autocasts[site, nesting] = DTYPES.get(read(dtypes[0] + device, 1)[0], "")
                break
        else:
            # Autocast turns itself off while an operator that it has cast for runs. So only the
            # time between operators shows that it is off for good.
            if not in_operator:
                self._autocasts[site, nesting] = "off"
        return self._autocasts.get((site, nesting), "")
