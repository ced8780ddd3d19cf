"""Changes a library's function once the job imports it, and finds the user's own frames."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

_NOT_USERS = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__), "<frozen")
_waiting: dict[str, list[Callable[[Any], object]]] = {}
_beforehand: dict[str, Callable[[], object]] = {}


def after_import(name: str, then: Callable[[Any], object]) -> None:
    if name in sys.modules:
        then(sys.modules[name])
        return
    if not _waiting:
        sys.meta_path.insert(0, _Finder())
    _waiting.setdefault(name, []).append(then)


def before_import(name: str, then: Callable[[], object]) -> None:
    _beforehand[name] = then
    after_import(name, bool)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not _waiting.get(name):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        _beforehand.pop(name, bool)()
        self._loader.exec_module(module)
        while _waiting[name]:
            _waiting[name].pop(0)(sys.modules[name])


def around(full_name: str, wrapper: Callable[..., Any], whole_class: bool = False) -> None:
    """`wrapper` is called with the original, and then the call's own arguments.

    A class stays itself and has its `__init__` wrapped, unless it is replaced as a `whole_class`.
    """
    match = re.fullmatch(r"([a-z0-9_.]+)\.(.+)", full_name)
    assert match

    def patch(owner: Any) -> None:
        *way, name = match[2].split(".")
        for part in way:
            owner = getattr(owner, part, None)
        original: Any = getattr(owner, name, None)
        if original is None:  # this release lacks it
            return
        if isinstance(original, type) and not whole_class:
            owner, name = original, "__init__"
            original = owner.__init__

        @functools.wraps(original, updated=())
        def wrapped(*arguments: Any, **named: Any) -> Any:
            return wrapper(original, *arguments, **named)

        setattr(owner, name, wrapped)

    after_import(match[1], patch)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
            yield frame
        frame = frame.f_back


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not file.startswith(_NOT_USERS) and not re.search(r"/(site|dist)-packages/|\.zip/", file)


def users_frames() -> list[FrameType]:
    """The innermost first."""
    return list(filter(is_users, _frames()))


def callers_place() -> str | None:
    """`None` if a library made the call."""
    caller = next(_frames())
    return place_of(caller) if is_users(caller) else None


def maker_of(instance: Any) -> FrameType:
    """The first frame outside the methods that are setting this object up."""
    return next(frame for frame in _frames() if frame.f_locals.get("self") is not instance)


def place_of(frame: FrameType) -> str:
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
