"""Runs each remedy's code where its comment says, and reports whether that took hold."""

from __future__ import annotations

import contextlib
import gc
import inspect
import os
import re
import sys
from functools import partial
from types import FrameType
from typing import Any

from .log import Log
from .patching import around, callers_place, is_users, maker_of, place_of, users_frames

_PARSER = "transformers.hf_argparser"
_SPARK_SETTERS = (
    "pyspark.conf.SparkConf.set",
    "pyspark.sql.conf.RuntimeConfig.set",
    "pyspark.sql.session.SparkSession.Builder.config",
)


def _loops_frames() -> list[FrameType]:
    """The user's own, outside their model's methods."""
    module = getattr(sys.modules.get("torch.nn"), "Module", ())
    return [frame for frame in users_frames() if not isinstance(frame.f_locals.get("self"), module)]


def _loops_place() -> str:
    return next(map(place_of, _loops_frames()), "")


class Changes:
    def __init__(self, plans: list[dict[str, Any]], log: Log) -> None:
        self._changes = [_Change(number, plan, log) for number, plan in enumerate(plans)]
        self._has_begun = False
        self._contexts: contextlib.ExitStack | None = None

    def before_loop(self, **stand_ins: Any) -> None:
        if not self._has_begun:
            self._has_begun = True
            for change in self._changes:
                change.before_loop(stand_ins)

    def enter_forward(self, model: Any, last: bool) -> None:
        """`last` is whether the optimizer is expected to step after this pass."""
        if self._contexts is None:
            self._contexts = contextlib.ExitStack()
            for change in self._changes:
                change.enter_forward(self._contexts, model, last)

    def leave_forward(self) -> None:
        if self._contexts is not None:
            self._contexts.close()
            self._contexts = None

    def stepped_early(self) -> None:
        for change in self._changes:
            change.stepped_early()


class _Change:
    def __init__(self, number: int, plan: dict[str, Any], log: Log) -> None:
        self._number, self._plan, self._log = number, plan, log
        self._said: set[tuple[str, str]] = set()
        self._context: Any = None  # makes what goes around a forward pass, from `last`
        for piece in plan["pieces"]:
            is_dataclass = piece["calls"].endswith(".__post_init__")
            wrapper = {
                "arguments": self._with_fields if is_dataclass else self._with_arguments,
                "before_call": self._before_call,
                "removal": self._removed,
            }.get(piece["way"])
            for call in piece["calls"].split() if wrapper else ():
                assert wrapper
                around(call, partial(wrapper, piece["code"]), piece["way"] == "removal")
        self._confirm_variables()
        if plan["spark"]:
            for setter in _SPARK_SETTERS:
                around(setter, self._spark_setting)
            around("pyspark.SparkContext._do_init", self._spark_started)
        log.at_last_step.append(self._confirm)

    def _say(self, what: str, detail: str = "") -> None:
        if (what, detail) not in self._said:
            self._said.add((what, detail))
            self._log.add("changes", (self._number, what, detail))
            self._log.flush()

    def _code(self, *ways: str) -> str:
        return "\n".join(piece["code"] for piece in self._plan["pieces"] if piece["way"] in ways)

    def _names(self, stand_ins: dict[str, Any]) -> dict[str, Any]:
        names = dict(stand_ins)
        for frame in reversed(_loops_frames()):
            names.update({**frame.f_globals, **frame.f_locals})
        exec(self._code("at_top"), names)
        return names

    def _holds(self) -> bool:
        return bool(eval(self._plan["holds"], {"gc": gc, "torch": sys.modules.get("torch")}))

    def _confirm_variables(self) -> None:
        for name, value in self._plan["variables"].items():
            if os.environ.get(name) != value:
                self._say("failed", f"the job sets {name} itself")

    def _confirm(self) -> None:
        self._confirm_variables()
        if self._plan["holds"] and not self._holds():
            self._say("failed", "it had no effect, or the job undid it")

    def before_loop(self, stand_ins: dict[str, Any]) -> None:
        code = self._code("before_loop")
        if not code:
            return
        with contextlib.suppress(AttributeError):  # what it tests is not even imported
            if self._plan["holds"] and self._holds():
                self._say("already")
                return
        try:
            exec(code, self._names(stand_ins))
        except Exception as error:
            self._say("failed", f"its code raised {error!r}")
        else:
            self._say("applied", _loops_place())

    def enter_forward(self, contexts: contextlib.ExitStack, model: Any, last: bool) -> None:
        if self._context is None:
            statement, self._context = self._code("around_forward"), False
            if statement:
                expression = statement[len("with ") : -len(":")]
                self._context = eval(f"lambda last: {expression}", self._names({"model": model}))
                self._say("applied", _loops_place())
        if not self._context:
            return
        try:
            contexts.enter_context(self._context(last))
        except Exception as error:
            self._say("failed", f"its code raised {error!r}")

    def stepped_early(self) -> None:
        if re.search(r"\blast\b", self._code("around_forward")):
            self._say("failed", "a trial cannot tell which pass is last where steps differ")

    def _new_arguments(self, code: str, had: dict[str, Any]) -> dict[str, Any]:
        """Empty if the change is not meant for a call that has these. Its code may name them."""
        names = {**self._names({}), **had}
        try:
            new: dict[str, Any] = eval(f"dict({code}\n)", names)
            return new if eval(self._plan["fits"] or "True", {**had, "new": new}) else {}
        except Exception as error:
            self._say("refused", f"its code raised {error!r}")
            return {}

    def _with_arguments(self, code: str, call: Any, /, *arguments: Any, **named: Any) -> Any:
        place = callers_place()
        if not place:
            return call(*arguments, **named)
        parameters = inspect.signature(call).parameters
        by_position = list(parameters)[: len(arguments)]
        had = {name: parameter.default for name, parameter in parameters.items()}
        had.update({**dict(zip(by_position, arguments)), **named})  # noqa: B905, for Python 3.8
        wanted = self._new_arguments(code, had)
        if all(name in had and had[name] == value for name, value in wanted.items()):
            return call(*arguments, **named)
        changed = list(arguments)
        for position, name in enumerate(by_position):
            changed[position] = wanted.pop(name, changed[position])
        try:
            result = call(*changed, **{**named, **wanted})
        except (TypeError, ValueError, RuntimeError) as error:  # another such call may take it
            self._say("refused", f"{place} raised {error!r}")
            return call(*arguments, **named)
        self._say("applied", place)
        return result

    def _with_fields(self, code: str, finish: Any, instance: Any) -> None:
        """A dataclass has its arguments as fields by now, and has yet to act on them."""
        maker = maker_of(instance)
        is_parsed = maker.f_globals.get("__name__") == _PARSER
        wanted = self._new_arguments(code, {})
        if unknown := wanted.keys() - vars(instance).keys():
            self._say("refused", f"{type(instance).__name__} has no {min(unknown)}")
        elif (is_parsed or is_users(maker)) and not wanted.items() <= vars(instance).items():
            vars(instance).update(wanted)
            self._say("applied", "" if is_parsed else place_of(maker))
            if is_parsed:
                self._say("parsed")
        finish(instance)

    def _before_call(self, code: str, call: Any, /, *arguments: Any, **named: Any) -> Any:
        names = self._names({"trainer": arguments[0]} if arguments else {})
        before = dict(names)
        exec(code, names)
        self._say("applied", callers_place() or "")
        # The code may assign a variable that the user's line then passes to the call.
        new = {id(old): names[name] for name, old in before.items() if names[name] is not old}
        return call(
            *(new.get(id(value), value) for value in arguments),
            **{name: new.get(id(value), value) for name, value in named.items()},
        )

    def _removed(self, _: str, call: Any, /, *arguments: Any, **named: Any) -> Any:
        place = callers_place()
        if not place:
            return call(*arguments, **named)
        self._say("applied", place)
        return contextlib.nullcontext() if isinstance(call, type) else 0

    def _spark_setting(self, call: Any, owner: Any, /, *arguments: Any, **named: Any) -> Any:
        """A setting in the job's code would overrule spark-submit's."""
        key = arguments[0] if arguments else named.get("key")
        place = callers_place()
        if not place or key not in self._plan["spark"]:
            return call(owner, *arguments, **named)
        self._say("overruled", place)
        return call(owner, key, self._plan["spark"][key])

    def _spark_started(self, call: Any, context: Any, /, *arguments: Any, **named: Any) -> None:
        call(context, *arguments, **named)
        for key, value in self._plan["spark"].items():
            if context.getConf().get(key) == value:
                self._say("applied")
            else:
                self._say("failed", f"the job sets {key} itself")
