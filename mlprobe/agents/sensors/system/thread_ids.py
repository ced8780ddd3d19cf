"""A process's own names for its threads: `pthread_t`, and ids in its own pid namespace."""

import contextlib
import re

from mlprobe.agents.kernel import linux

_NSPID = re.compile(rb"^NSpid:.*\s\d+\s+(\d+)$", re.MULTILINE)


class ThreadIds:
    def __init__(self, pid: int, serials: dict[int, int]) -> None:
        """`serials` goes by our thread ids, and is kept current by the thread sensor."""
        self.serials = serials
        self._pid = pid
        self._ours: dict[int, int] = {}
        self._asked: set[int] = set()
        self._by_pthread: dict[int, int] = {}
        self._asked_for_pthread: set[int] = set()
        self._nested = self._inner(pid) is not None

    def refresh(self) -> None:
        """Only a living thread can be asked, so call this often where answers are needed late."""
        self._learn_inner_ids()
        if len(self._asked_for_pthread) != len(self.serials):
            for tid in self.serials.keys() - self._asked_for_pthread:
                if (pthread := linux.pthread_of(tid)) != 0:  # 0 until the thread has begun
                    self._asked_for_pthread.add(tid)
                    self._by_pthread[pthread or 0] = tid

    def of_pthread(self, pthread: int) -> int | None:
        return self._by_pthread.get(pthread)

    def _learn_inner_ids(self) -> None:
        if self._nested and len(self._asked) != len(self.serials):
            for tid in self.serials.keys() - self._asked:
                self._asked.add(tid)
                self._ours[self._inner(tid) or 0] = tid

    def ours(self, inner_tid: int) -> int | None:
        """None for an id that is of no thread that we have seen."""
        self._learn_inner_ids()
        tid = self._ours.get(inner_tid) if self._nested else inner_tid
        return tid if tid in self.serials else None

    def _inner(self, tid: int) -> int | None:
        path = f"/proc/{self._pid}/task/{tid}/status"
        with contextlib.suppress(OSError), open(path, "rb") as status:
            if found := _NSPID.search(status.read()):
                return int(found[1])
        return None
