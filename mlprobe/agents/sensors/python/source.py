"""What a line of Python calls, under its real name.

Code written in C has no frame, so a stack ends at the caller's line. Reading that line through its
file's imports and assignments shows that `enc(batch)` is `pickle.dumps`.
"""

import ast
import contextlib
import functools
import math
import os
import re
import warnings
from collections import defaultdict
from importlib.util import decode_source
from pathlib import Path

from mlprobe.agents.sensors.python.excerpts import Excerpts
from mlprobe.agents.sensors.python.recurrence import is_recurrence

_INSTALLED = re.compile(
    r".*/(?:(?:site|dist)-packages|[^/]+\.(?:zip|egg)|lib(?:64)?/python3[^/]*)/"
)
_IMPORT = re.compile(r"^(?:from [\w.]+ )?import [\w., *]+$", re.MULTILINE)
_LARGEST_FILE_BYTES = 2 << 20
_MOST_LIBRARY_FILES = 8
# A process's start is known to a clock tick, and Python needs a moment before it reads a script.
_STARTING_S = 0.05
_MOST_HOPS = 4
_MOST_MEANINGS = 6
# Calls that hand back their first argument, or the module that it names.
_PASS_THROUGH = {"partial", "staticmethod", "import_module", "__import__"}
_IMPORTED = "<import>"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


@functools.lru_cache(maxsize=4096)
def module_name(file: str, root: str = "") -> tuple[str, bool]:
    """The file's dotted name, and whether it is an installed library rather than the user's code.

    A loose script is `__main__.NAME`, so that a `json.py` of the user's is not taken for json.
    `root` is where we find the root folder of the process that named the file.
    """
    if file.startswith("jvm:"):
        return file[4:], True
    if file.startswith("<frozen "):
        return file[8:-1], True
    if installed := _INSTALLED.match(file):
        parts = file[installed.end() :].split("/")
    else:
        parts, folder = [os.path.basename(file)], os.path.dirname(file)
        while os.path.basename(folder) and os.path.exists(f"{root}{folder}/__init__.py"):
            folder, package = os.path.split(folder)
            parts.insert(0, package)
        parts = parts if len(parts) > 1 else ["__main__", *parts]
    return ".".join(parts).removesuffix(".py").removesuffix(".__init__"), bool(installed)


class Source:
    """One file's lines, and the names that each calls."""

    def __init__(
        self, text: str, folder: Path | None, files: "SourceFiles", by_line: bool = False
    ) -> None:
        self._lines = text.split("\n")
        self._folder = folder
        self._files = files
        # Keyed by the line of the enclosing function (0 at the top level), then by the name.
        self._bindings: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._imports: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)
        self._arguments: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)
        self._loops: dict[int, ast.For] = {}
        # A newer Python's syntax does not parse, but most of its lines do.
        whole = None if by_line else _parse(text)
        pending = [(0, tree) for tree in ([whole] if whole else _parse_lines(self._lines))]
        while pending:
            scope, node = pending.pop()
            inner = node.lineno if isinstance(node, _FUNCTIONS) else scope
            self._note(inner, node)
            pending += ((inner, child) for child in ast.iter_child_nodes(node))

    def text(self, line: int) -> str:
        return self._lines[line - 1].strip() if 0 < line <= len(self._lines) else ""

    def calls(self, line: int) -> list[str]:
        """Dotted names. A method of an object of unknown origin is `.method`."""
        called = self._calls.get(line, [])
        names = {real for scope, name in called for real in self.resolve(scope, name)}
        # Saving to a buffer is not saving to a file, so one that is passed counts as named here.
        passed = (self.resolve(scope, name) for scope, name in self._arguments.get(line, []))
        return sorted(
            names | {real for meanings in passed for real in meanings if real == "io.BytesIO"}
        )

    def may_recur_at(self, line: int) -> bool:
        """A comprehension cannot assign, and a statement that did not parse may do anything."""
        if loop := self._loops.get(line):
            return is_recurrence(loop)
        return self.text(line).startswith("for ") and self.text(line).endswith(":")

    def resolve(self, scope: int, name: str, hops: int = _MOST_HOPS) -> list[str]:
        head, dot, rest = name.partition(".")
        if head == _IMPORTED:
            return [rest]
        if head in ("self", "cls") and rest:
            attribute, dot, rest = rest.partition(".")
            head, scope = f"self.{attribute}", 0
        bound = self._bindings.get((scope, head)) or self._bindings.get((0, head), [])
        meanings = [
            real
            for value in (bound if hops else [])[:_MOST_MEANINGS]
            if value
            for real in self.resolve(scope, value + dot + rest, hops - 1)
            if not real.startswith(".")
        ]
        for origin in self._imports.get(head, []):
            meanings += self._follow(origin + dot + rest, hops)
        if not meanings and "." in name:
            return ["." + name.rpartition(".")[2]]
        if not meanings and not bound:  # a builtin, or it came with `import *`
            return [f"{module}.{name}" for module in ("builtins", *self._imports.get("*", []))]
        return meanings[:_MOST_MEANINGS]

    def _follow(self, name: str, hops: int) -> list[str]:
        """Look through a neighbouring module of the user's, which may be where the alias is."""
        parts = name.lstrip(".").split(".")
        if self._folder and hops:
            for folder in (self._folder, self._folder.parent):
                for cut in range(len(parts) - 1, 0, -1):
                    base = folder.joinpath(*parts[:cut])
                    for path in (f"{base}.py", f"{base}/__init__.py"):
                        if neighbour := self._files.of_path(path):
                            return neighbour.resolve(0, ".".join(parts[cut:]), hops - 1)
        return [name.lstrip(".")]

    def _note(self, scope: int, node: ast.AST) -> None:
        if isinstance(node, ast.Call):
            names = [_dotted(node.func)]
            if names[0].rpartition(".")[2] in ("map", "starmap") and node.args:
                names.append(_dotted(node.args[0]))
            # Which line of a call's several is reported depends on the Python version.
            for line in {node.lineno, node.func.end_lineno or 0, node.end_lineno or 0}:
                self._calls[line] += ((scope, name) for name in names if name)
            if "save" in names[0] or "load" in names[0] or "dump" in names[0]:
                self._arguments[node.lineno] += (
                    (scope, _dotted(a)) for a in node.args if _dotted(a)
                )
        elif isinstance(node, ast.JoinedStr | ast.Constant):
            # A line that begins inside a literal would be taken for code, and so not masked.
            for index in range(node.lineno, node.end_lineno or 0):
                self._lines[index] = ""
        elif isinstance(node, ast.For):
            self._loops[node.lineno] = node
        elif isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                self._imports[alias.asname or top].append(alias.name if alias.asname else top)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                module = node.module or ""
                origin = module if alias.name == "*" else f"{module}.{alias.name}"
                self._imports[alias.asname or alias.name].append(origin)
        elif isinstance(node, ast.Assign):
            for target in node.targets:
                self._bind(scope, target, node.value)
        elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
            self._bind(scope, node.target, node.value)
        elif isinstance(node, ast.withitem) and node.optional_vars:
            self._bind(scope, node.optional_vars, node.context_expr)
        elif isinstance(node, ast.arguments):
            positional = [*node.posonlyargs, *node.args]
            defaults = [*[None] * (len(positional) - len(node.defaults)), *node.defaults]
            for argument, default in zip(
                positional + node.kwonlyargs, defaults + node.kw_defaults, strict=True
            ):
                self._bindings[scope, argument.arg].append(_dotted(default))
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            self._bindings[0, node.name].append("")

    def _bind(self, scope: int, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for one_target, one_value in zip(target.elts, value.elts, strict=False):
                self._bind(scope, one_target, one_value)
        elif isinstance(value, ast.IfExp):
            self._bind(scope, target, value.body)
            self._bind(scope, target, value.orelse)
        elif name := _dotted(target):
            self._bindings[0 if name.startswith("self.") else scope, name].append(_dotted(value))
            # A class attribute is bound at the top level, and called through `self`.
            if scope == 0 and "." not in name:
                self._bindings[0, f"self.{name}"].append(_dotted(value))


class LibrarySource:
    """The same answers for a file that is too costly to parse whole."""

    def __init__(self, file: Path, files: "SourceFiles") -> None:
        self._text = decode_source(file.read_bytes())
        self._lines = self._text.split("\n")
        self._files = files

    @functools.cached_property
    def _excerpts(self) -> Excerpts:
        return Excerpts(self._text)

    def text(self, line: int) -> str:
        if not 0 < line <= len(self._lines):
            return ""
        # A line that begins inside a literal would be taken for code, and so not masked.
        end = sum(map(len, self._lines[: line - 1])) + line - 1
        in_literal = any(self._text.count(quote * 3, 0, end) % 2 for quote in "'\"")
        return "" if in_literal else self._lines[line - 1].strip()

    def calls(self, line: int) -> list[str]:
        if not 0 < line <= len(self._lines) or "(" not in self._lines[line - 1]:
            return []
        statements = self._excerpts.around(self._lines, line)
        text = "\n".join(re.sub(r"\s*(#.*)?\n", " ", statement) for statement in statements)
        return Source(text, None, self._files, by_line=True).calls(len(statements))


class ChangedSource:
    """Stands for a file that changed after the process began, and may not be what it runs."""

    def text(self, line: int) -> str:
        return "(file changed during the run)"

    def calls(self, line: int) -> list[str]:
        return []


class SourceFiles:
    """Parses each of the user's files once, and keeps the libraries' that were last asked for."""

    def __init__(self, cells: dict[str, str] | None = None) -> None:
        """`cells` holds the text of code that is in no file, as in a notebook, by its name."""
        self._cells = cells or {}
        self.root = ""  # where we find the root folder of the processes that name these files
        self.began_at = math.inf  # of the process that asks, in Unix time
        self._sources: dict[str, Source | None] = {}
        self._changed_at: dict[str, float] = {}  # of each of the user's files, when it was read
        self._library = functools.lru_cache(_MOST_LIBRARY_FILES)(self._read_library)

    def module_name(self, path: str) -> tuple[str, bool]:
        return module_name(path, self.root)

    def of_frame(self, path: str) -> Source | LibrarySource | ChangedSource | None:
        if not self.module_name(path)[1]:
            source = self.of_path(path)
            return ChangedSource() if self._is_too_new(self._changed_at.get(path, 0)) else source
        with contextlib.suppress(OSError, ValueError):
            # Installers link a library's files into other environments, which moves their ctime.
            if self._is_too_new(os.stat(self.root + path).st_mtime):
                return ChangedSource()
        return self._library(path)

    def are_outdated_for(self, began_at: float) -> bool:
        """Whether a process that began then runs a later version of a file that was read."""
        for path, changed_at in self._changed_at.items():
            with contextlib.suppress(OSError):
                if changed_at < os.stat(self.root + path).st_ctime <= began_at + _STARTING_S:
                    return True
        return False

    def _is_too_new(self, changed_at: float) -> bool:
        return changed_at > self.began_at + _STARTING_S

    def _read_library(self, path: str) -> LibrarySource | None:
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            file = Path(self.root + path)
            if file.is_file() and file.stat().st_size <= _LARGEST_FILE_BYTES:
                return LibrarySource(file, self)
        return None

    def of_text(self, text: str) -> Source | None:
        if text not in self._sources:
            self._sources[text] = Source(text, None, self)
        return self._sources[text]

    def of_path(self, path: str) -> Source | None:
        if path in self._cells:  # it may use what any other cell has imported
            imports = (line for cell in self._cells.values() for line in _IMPORT.findall(cell))
            return self.of_text("\n".join([self._cells[path], *dict.fromkeys(imports)]))
        if path not in self._sources:
            self._sources[path] = None
            try:
                file = Path(self.root + path)
                if file.is_file() and file.stat().st_size <= _LARGEST_FILE_BYTES:
                    text = decode_source(file.read_bytes())
                    self._sources[path] = Source(text, Path(path).parent, self)
                    self._changed_at[path] = file.stat().st_ctime
            except (OSError, SyntaxError, ValueError):
                pass
        return None if self._is_too_new(self._changed_at.get(path, 0)) else self._sources[path]


def _dotted(node: ast.expr | None) -> str:
    """`a.b(c).d` is "a.b.d". An object that has no name is "?"."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value) or '?'}.{node.attr}"
    if not isinstance(node, ast.Call):
        return ""
    function = _dotted(node.func)
    texts = [a.value for a in node.args if isinstance(a, ast.Constant) and isinstance(a.value, str)]
    if function == "getattr" and texts:
        return f"{_dotted(node.args[0]) or '?'}.{texts[0]}"
    if function.rpartition(".")[2] in _PASS_THROUGH and node.args:
        return _dotted(node.args[0]) or "".join(f"{_IMPORTED}.{text}" for text in texts[:1])
    return function


def _parse(text: str) -> ast.AST | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _parse_lines(lines: list[str]) -> list[ast.AST]:
    """The lines that are whole statements on their own."""
    trees = ((number, _parse(line.strip())) for number, line in enumerate(lines))
    return [ast.increment_lineno(tree, number) for number, tree in trees if tree]
