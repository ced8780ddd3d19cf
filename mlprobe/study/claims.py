"""Six claims drawn from Zhang, Alqahtani and Demirbas (ICCCN 2017), each put to the runs."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from mlprobe.study import spread
from mlprobe.study.cells import PLATFORMS, STALENESS, TASKS
from mlprobe.study.crossover import crossover, in_words
from mlprobe.study.results import Results
from mlprobe.units import percent

HELD, FAILED, UNTOLD = "held", "did not hold", "cannot be told"
_MAINLY = 0.5
_Side = list[tuple[str, str]]  # platforms, each with a task


@dataclass
class Check:
    label: str
    figure: str = ""
    interval: str = ""
    outcome: str = UNTOLD
    measured: bool = True  # or its spread is assumed

    @property
    def known(self) -> bool:
        return bool(self.figure)


@dataclass
class Claim:
    statement: str
    rule: str
    checks: list[Check]
    beside: list[Check]  # these help to read the result, and do not decide it
    limits: str
    on_shared_cores: str

    @property
    def outcome(self) -> str:
        """A claim is general, so one clear exception is enough to bring it down."""
        outcomes = {check.outcome for check in self.checks}
        return FAILED if FAILED in outcomes else UNTOLD if UNTOLD in outcomes else HELD


def judge(results: Results) -> list[Claim]:
    claims = (_trails, _loses_ground, _rdd_is_worse, _serializes, _meets_cpu_first, _staleness_wins)
    return [claim(results) for claim in claims]


def _trails(results: Results) -> Claim:
    return Claim(
        "Spark trails PMLS and MXNet on logistic regression.",
        "Holds if both ratios of throughput are above 1.",
        [_lead(results, rival, "logreg") for rival in ("pmls", "mxnet")],
        [],
        "Every platform gets the same small batches, where the paper gave Spark full ones, so Spark"
        " pays for scheduling a job far more often. Our PMLS is NumPy and ZeroMQ, not the original"
        " C++: its ratio speaks for the design, not for that program.",
        "Spark's driver takes its CPU from the executors, which widens the gap.",
    )


def _loses_ground(results: Results) -> Claim:
    def growth(rival: str, since: str) -> Check:
        label = f"{_title(rival)}'s lead on two layers ÷ on {TASKS[since].title.lower()}"
        above, below = [(rival, "mlp2"), ("spark", since)], [("spark", "mlp2"), (rival, since)]
        return _ratio(results, label, above, below)

    return Claim(
        "Spark loses more ground on two hidden layers.",
        "Holds if the others' lead over Spark grows from one hidden layer to two.",
        [growth(rival, "mlp1") for rival in ("tensorflow", "mxnet")],
        [_lead(results, "mxnet", task, named=True) for task in ("mlp1", "mlp2")],
        "Here Spark does its arithmetic in NumPy, on small batches. A fixed cost for each step"
        " weighs less as the model grows, and the paper's full batches had little of that cost.",
        "All platforms are short of cores, so a layer's arithmetic weighs more than on a cluster.",
    )


def _rdd_is_worse(results: Results) -> Claim:
    on_driver, in_rdd = [("spark", "mlp2")], [("spark-rdd", "mlp2")]
    return Claim(
        "Parameters in an RDD are worse than on the driver.",
        "Holds if the ratio of throughput, on two hidden layers, is above 1.",
        [_ratio(results, "On the driver ÷ in an RDD", on_driver, in_rdd)],
        [
            _ratio(
                results, "Bytes: in an RDD ÷ on the driver", in_rdd, on_driver, "bytes_per_sample"
            )
        ],
        "The model is 2 MB. An RDD is meant for one that would overwhelm a driver.",
        "With few workers the driver's link is no bottleneck, which favours the driver.",
    )


def _serializes(results: Results) -> Claim:
    def share(label: str, task: str, *also: str) -> Check:
        if not (mixes := [run.cpu_activities for run in results.of("spark", task)]):
            return Check(label)
        found = spread.share([sum(mix[key] for key in ("serialization", *also)) for mix in mixes])
        # CPU time without stacks may have been serialization too.
        high = min(found.high + fmean(mix["unknown"] for mix in mixes), 1)
        return _check(label, found._replace(high=high), _MAINLY, percent)

    sides = [("spark", "mlp2")], [("mxnet", "mlp2")]
    return Claim(
        "Spark's CPU use is high mainly because of serialization.",
        "Holds if serialization is over half of the executors' CPU time in every task.",
        [share(TASKS[task].title, task) for task in ("logreg", "mlp1", "mlp2")],
        [
            share("Two layers, with parameter exchange added", "mlp2", "parameter_exchange"),
            _ratio(results, "CPU per sample there, Spark ÷ MXNet", *sides, "cpu_s_per_sample"),
        ],
        "This is PySpark: pickling each batch and piping it from the JVM to Python is"
        " serialization, and so is compression. Moving broadcasts and results is parameter"
        " exchange. A job in Scala would differ.",
        "Waiting for a core is left out of these shares, so they should carry over to a cluster.",
    )


def _meets_cpu_first(results: Results) -> Claim:
    def turns(platform: str) -> tuple[Check, spread.Estimate | None]:
        label = f"Where {_title(platform)} turns network-bound"
        found = crossover(results.by_link(platform, "mlp2", results.workers))
        check = Check(label, *in_words(found), measured=found.measured) if found else Check(label)
        return check, found

    own, spark = turns("spark")
    checks = []
    for check, rival in map(turns, ("pmls", "tensorflow", "mxnet")):
        if spark and rival and spark.high < rival.low:
            check.outcome = HELD
        elif spark and rival and rival.high < spark.low:
            check.outcome = FAILED
        checks.append(check)
    return Claim(
        "Spark meets its CPU limit before the network's, while the others meet the network's"
        " first.",
        "Any platform meets either limit on some link. Holds if, on two hidden layers, each of the"
        " others turns network-bound on a faster link than Spark does: between the two speeds, the"
        " claim is true.",
        checks,
        [own],
        "Our PMLS and the original would turn at different speeds.",
        "With cores of its own, every platform would turn on a faster link than here. The order"
        " says more than the speeds.",
    )


def _staleness_wins(results: Results) -> Claim:
    def gain(label: str, task: str) -> Check:
        return _ratio(results, label, [("pmls-stale", task)], [("pmls", task)])

    def sooner(label: str, task: str) -> Check:
        sides = [("pmls", task)], [("pmls-stale", task)]
        return _ratio(results, label, *sides, "to_accuracy_s")

    return Claim(
        "Bounded staleness beats bulk-synchronous training when a worker is slow.",
        f"Holds if throughput with staleness {STALENESS} ÷ with none is above 1 in both cases.",
        [gain(TASKS[task].title, task) for task in ("fixed-straggler", "random-straggler")],
        [
            gain("No slow worker", "mlp2"),
            sooner("Speed to the target accuracy, one always slow", "fixed-straggler"),
            sooner("Speed to the target accuracy, a random one slow", "random-straggler"),
        ],
        "This tests our own implementation of the rule, not the original PMLS. No bound lets a job"
        " outrun a worker that is always slow: there, staleness can only hide the exchange.",
        "A slow worker sleeps, and so lends its core to the servers, which no real one would.",
    )


def _title(platform: str) -> str:
    return PLATFORMS[platform].title


def _lead(results: Results, rival: str, task: str, named: bool = False) -> Check:
    label = f"{_title(rival)} ÷ Spark" + f": {TASKS[task].title.lower()}" * named
    return _ratio(results, label, [(rival, task)], [("spark", task)])


def _ratio(
    results: Results, label: str, above: _Side, below: _Side, figure: str = "samples_per_s"
) -> Check:
    values = [[getattr(run, figure) for run in results.of(*each)] for each in (*above, *below)]
    if not all(group and all(group) for group in values):
        return Check(label)
    return _check(label, spread.ratio(values[: len(above)], values[len(above) :]), 1, _times)


def _check(label: str, found: spread.Estimate, bar: float, text: Callable[[float], str]) -> Check:
    outcome = HELD if found.low > bar else FAILED if found.high < bar else UNTOLD
    interval = f"{text(found.low)} to {text(found.high)}"
    return Check(label, text(found.value), interval, outcome, found.measured)


def _times(factor: float) -> str:
    return f"{factor:,.{2 if factor < 9.995 else 0}f}×"
