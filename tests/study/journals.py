"""Journals built from a formula, so that each claim's answer is known."""

import random

from mlprobe.analyzers.summary import Summary, Verdict
from mlprobe.analyzers.vocabulary import Activity, Bottleneck
from mlprobe.study.journal import Figures, Journal, Run
from mlprobe.study.presets import preset


def figures(samples_per_s, bottleneck="cpu", serialization=0.0, unknown=0.0, other_share=0.0):
    mix = {"serialization": serialization, "unknown": unknown}
    return Figures(
        samples_per_s=samples_per_s,
        accuracy=0.93,
        to_accuracy_s=9000 / samples_per_s,
        startup_s=1,
        cores=1.5,
        other_share=other_share,
        idle_share=0,
        shared_cores=2,
        wire_bytes_per_s=1e6,
        cpu_activities=dict.fromkeys(Activity, 0.0) | mix | {"compute": 1 - sum(mix.values())},
        summary=Summary(complete=True, wall_s=9, verdict=Verdict(Bottleneck(bottleneck))),
    )


def on_link(unhindered, turn, bits_per_s, **more):
    """A job whose time on the wire equals the rest of its time on a link of speed `turn`."""
    bottleneck = "network" if turn > bits_per_s else "cpu"
    return figures(unhindered / (1 + turn / bits_per_s), bottleneck, **more)


def journal_of(speed_of, turn_of, noise=0.02, quick=False, **more):
    dice = random.Random(0)
    runs = [
        Run(
            cell=cell,
            repeat=repeat + 1,
            figures=on_link(
                speed_of(cell) * dice.lognormvariate(0, noise),
                turn_of(cell),
                cell.bits_per_s,
                **more,
            ),
        )
        for cell, count in preset(quick, None, shaped=True).items()
        for repeat in range(count)
    ]
    return Journal(runs=runs)
