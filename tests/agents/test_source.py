import pytest

from mlprobe.agents.sensors.python.source import SourceFiles, module_name


def calls_on_last_line(text):
    return SourceFiles().of_text(text).calls(text.count("\n") + 1)


@pytest.mark.parametrize(
    "text",
    [
        "import pickle as p\np.dumps(x)",
        "from pickle import dumps as go\ngo(x)",
        "from pickle import *\ndumps(x)",
        "import pickle\na = pickle.dumps\nb = a\nb(x)",
        "import pickle\ngo, back = pickle.dumps, pickle.loads\ngo(x)",
        "import pickle, functools\ngo = functools.partial(pickle.dumps, protocol=4)\ngo(x)",
        "import pickle\ndef f(x, go=pickle.dumps):\n  go(x)",
        "import pickle\nclass A:\n def __init__(self): self.go = pickle.dumps\n def f(self):"
        " self.go(1)",
        "import pickle\nlist(map(pickle.dumps, xs))",
        "import importlib\nm = importlib.import_module('pickle')\nm.dumps(x)",
        "import pickle\ngo = getattr(pickle, 'dumps')\ngo(x)",
        "import pickle as p\nnew syntax ?! here\np.dumps(x)",
    ],
)
def test_pickle_is_found_under_any_name(text):
    assert "pickle.dumps" in calls_on_last_line(text)


@pytest.mark.parametrize(
    "text",
    [
        "def dumps(x): return x\ndumps(x)",
        "import numpy as pickle\npickle.dot(x, x)",
        "import pickle\ndef f(): go = pickle.dumps\ndef g(go): go(1)",
    ],
)
def test_a_name_alone_is_not_pickle(text):
    assert not [call for call in calls_on_last_line(text) if call.startswith("pickle")]


def test_an_alias_in_a_neighbouring_module_is_followed(tmp_path):
    (tmp_path / "wire.py").write_text("from pickle import dumps as squash\n")
    (tmp_path / "train.py").write_text("from wire import squash\nsquash(1)\n")
    assert SourceFiles().of_path(str(tmp_path / "train.py")).calls(2) == ["pickle.dumps"]


def test_a_users_file_is_not_the_library_of_the_same_name():
    assert module_name("/home/me/json.py") == ("__main__.json", False)
    assert module_name("/usr/lib/python3.9/json/__init__.py") == ("json", True)
    assert module_name("/env/lib/python3.9/site-packages/a/b.py") == ("a.b", True)


@pytest.mark.parametrize(
    "text",
    [
        "from pickle import (\n    loads,  # in\n    dumps as go,\n)\nif go(x):",
        "import pickle\na = pickle.dumps\nb = a\ndef f():\n    return send(b(x), ')',",
        "import pickle\nclass A:\n    _go = pickle.dumps\n    def f(self, go=_go):\n        go(1)",
        "import pickle as p\nclass A:\n  def g(self):\n    self.go = p.dumps\n  def f(self):\n"
        "    for _ in self.go(1):",
        "import pickle\ndef f():\n    go = pickle.dumps\n    send(1,\n        go(x)) +",
    ],
)
def test_a_librarys_line_is_understood_without_the_rest_of_its_file(tmp_path, text):
    (path := tmp_path / "site-packages" / "library.py").parent.mkdir()
    path.write_text(text + "\n")
    assert "pickle.dumps" in SourceFiles().of_frame(str(path)).calls(text.count("\n") + 1)


def test_a_librarys_line_that_begins_inside_a_literal_is_not_kept(tmp_path):
    (path := tmp_path / "site-packages" / "library.py").parent.mkdir()
    path.write_text('go("""\nprivate""")\ngo(1)\n')
    assert [SourceFiles().of_frame(str(path)).text(line) for line in (2, 3)] == ["", "go(1)"]
