"""Runs to show: generated recordings, put through the real analyzers."""

import msgspec
import pandas as pd

from benchmarks.generate import Job, generate
from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.analyzers.summary import Analysis, Summary

# Markup, a template, a chart label's placeholder, rich tags, escape codes and a byte that is not
# UTF-8.
HOSTILE = "</script><img src=x onerror=alert(1)>{{7*7}}{b}[red]x[/red]\x1b]0;t\x07\x1b[2J\udcff"
SPELLED = r"</script><img src=x onerror=alert(1)>{{7*7}}{b}[red]x[/red]\x1b]0;t\x07\x1b[2J\xff"


def hostile_job():
    return Job(host=HOSTILE, command=["python", HOSTILE], file=f"/{HOSTILE}.py", function=HOSTILE)


def analysed(folder, job, seconds=20):
    return analyze_paths([generate(folder, job, seconds)])


def stage(number, start_s, end_s, name="treeAggregate at train.py:9"):
    times = {"run_s": 4.0 + number, "cpu_s": None, "gc_s": 0.1, "deserialize_s": 0.2}
    shuffled = {"shuffle_read_bytes": 5000, "shuffle_write_bytes": 7000}
    span = {"start_s": start_s, "end_s": end_s}
    return {"id": number, "attempt": 0, "name": name, "tasks": 8, **span, **times, **shuffled}


def changed(analysis, **keys):
    """The same run, with these keys of summary.json replaced."""
    if keys.get("findings") == []:
        verdict = keys.get("verdict", analysis.summary.verdict.as_dict())
        keys["verdict"] = verdict | {"finding": None}
    summary = msgspec.convert(analysis.summary.as_dict() | keys, Summary)
    return msgspec.structs.replace(analysis, summary=summary)


def with_advice(analysis, text="Compress the gradients."):
    """The same run, with every optional part of a summary filled in."""
    summary = analysis.summary.as_dict()
    given = {"change": "bandwidth", "factor": 2, "wall_s": 14.0, "low_s": 13.0, "high_s": 15.0}
    withheld = dict.fromkeys(["wall_s", "low_s", "high_s", "saved_share"])
    summary["what_if"] = [
        given | {"reason": None, "label": "Twice the bandwidth", "saved_share": 0.3},
        given | withheld | {"reason": text, "label": "No straggler"},
    ]
    summary["verdict"]["advice"] = text
    stacks = [{"node": text, "pid": 1, "at": text, "stack": [text]}]
    summary["findings"] = [
        {"kind": kind, "node": text, "cost_s": 9.0, "message": "The link is full.", "fix": text}
        | ({"stacks": stacks} if kind == "hang" else {})
        for kind in ("saturated_link", "hang", "cpu_quota")
    ]
    summary["phases"] = [
        {"start_s": 0.0, "end_s": 8.0, "bottleneck": "input", "headline": "Input-bound at first."},
        {"start_s": 8.0, "end_s": 20.0, "bottleneck": "network", "headline": text},
    ]
    summary["stalls"] = [
        {"start_s": 3.0, "duration_s": 2.5, "node": text, "pid": 1, "at": "a.py:7"}
    ]
    summary["sensors"] += [
        {"node": text, "name": "python_stacks", "state": "off", "reason": "ptrace was refused"}
    ]
    summary["stages"] = [stage(0, 1.0, 5.0, text), stage(1, 3.0, 8.0), stage(2, None, None, None)]
    return changed(analysis, **summary)


def summary_alone(analysis):
    """What an imported log gives: no tables, no processes, and an unknown end."""
    blanks = {"processes": [], "flows": [], "wall_s": None, "exit_code": None, "complete": False}
    blanks |= {"lines": [], "memory": [], "sections": None}
    return Analysis(changed(with_advice(analysis), **blanks).summary, [], {})


def with_steps(analysis, text="train.py:31"):
    """The same 20 s run, in steps of 0.1 s with one of 2 s, and on its way to 1,000."""
    slow = {"index": 100, "start_s": 10.0, "duration_s": 2.0, "section": "checkpoint"}
    worker = analysis.summary.processes[0]
    steps = {"unit": "loop iteration", "count": 181, "per_s": 9.05, "done": 181, "total": 1000}
    steps |= {"median_s": 0.1, "p95_s": 0.11, "first_tenth_s": 0.1, "last_tenth_s": 0.1}
    steps |= {"slowest": [slow | {"node": worker.node, "rank": 0, "at": text}], "at": text}
    steps |= {"activities_ms": {"compute": 110.5}, "resources_ms": {"cpu": 110.5}}
    rows = [(s, s + 1, 10, 0.1) for s in range(20) if s not in (10, 11)] + [(10, 12, 1, 2.0)]
    table = pd.DataFrame(sorted(rows), columns=["start_s", "end_s", "count", "step_s"])
    table = table.assign(node=analysis.tables["nodes"].node[0], pid=worker.pid, rank=0)
    tables = analysis.tables | {"steps": table}
    return msgspec.structs.replace(changed(analysis, steps=steps), tables=tables)
