"""A case for each form of each remedy that has code. `old` and `new` are the job's results."""

from tests.remedies import scripts as jobs
from tests.remedies import tuning_cases
from tests.remedies.case import Case

BY_INDEX = {"DataLoader": {"iterable": False}}
BUFFERS = ("broadcast", "float32")
WITH_A_WORKER = "# Set in the arguments of DataLoader(...):\nnum_workers=1,"


def arguments(call, **values):
    """Code for a case's `given`."""
    listed = "".join(f"{name}={value!r}," for name, value in values.items())
    return f"# Set in the arguments of {call}(...):\n{listed}"


def counts(what, before, after):
    return lambda old, new: (old.seen[what], new.seen[what]) == (before, after)


def goes(name, before, after):
    return lambda old, new: (getattr(old, name), getattr(new, name)) == (before, after)


def total(result, collective):
    return sum(n for what, n in result.seen.items() if collective in what[0])


def fewer(collective, times):
    """The first steps may make a few of their own."""
    return lambda old, new: (
        total(new, collective) <= total(old, collective) / times + 2 < total(old, collective)
    )


def in_bfloat16(collective):
    def sent(result, dtype):
        return sum(n for what, n in result.seen.items() if collective in what[0] and dtype in what)

    return lambda old, new: (
        sent(old, "float32") and sent(new, "bfloat16") > 4 * sent(new, "float32")
    )


def compiles(old, new):
    return not old.seen["compiled"] and new.seen["compiled"]


_OF_A_LOOP = [
    Case("log_less", jobs.LOOP, counts("log", 24, 3), 'report("log"'),
    Case("run_line_less", jobs.LOOP, counts("log", 24, 3), 'report("log"'),
    Case("call_in_background", jobs.LOOP, counts("in background", 0, 24), 'report("log"'),
    Case("run_program_less", jobs.LOOP, goes("programs", 3, 1), "subprocess.run"),
    Case(
        "save_less",
        jobs.LOOP,
        lambda old, new: (old.saves, new.saves) == (24, 7) and new.saved_the_end,
        "torch.save",
    ),
    Case(
        "remove_collect",
        jobs.LOOP,
        lambda old, new: new.seen["collected 2"] < 6 <= old.seen["collected 2"],
        "gc.collect",
    ),
    Case("freeze_gc", jobs.LOOP, goes("newly_frozen", False, True)),
    Case("set_threads", jobs.LOOP, goes("threads", 1, 2), values={"count": 2}),
    Case("mixed_precision", jobs.LOOP, goes("output", "torch.float32", "torch.bfloat16")),
    Case("compile_step", jobs.LOOP, compiles),
    Case("fewer_launches", jobs.LOOP, compiles),
    Case("copy_ahead", jobs.LOOP, goes("pins", False, True)),
    Case("compile_once", jobs.CHANGING_SHAPES, counts("compiled", 3, 1)),
    Case("more_loaders", jobs.LOOP, goes("readers", 1, 6), values={"count": 2}, settings=BY_INDEX),
    Case(
        "more_loaders",
        jobs.LOOP,
        goes("readers", 3, 6),
        values={"count": 2},
        settings=BY_INDEX,
        given=WITH_A_WORKER,
        also_runs=jobs.LOADER_PROCESS,
    ),
    Case("persistent_loaders", jobs.LOOP, goes("readers", 3, 1), given=WITH_A_WORKER),
]
_OF_RANKS = [
    Case("half_gradients", jobs.DDP, in_bfloat16("allreduce")),
    Case("half_gradients", jobs.DDP_ACCUMULATING, in_bfloat16("allreduce")),
    Case("no_buffer_broadcast", jobs.DDP, fewer("broadcast", 48)),
    Case("accumulate", jobs.DDP, fewer("allreduce", 4), "error.backward"),
    Case("no_sync", jobs.DDP_ACCUMULATING, fewer("allreduce", 2)),
    Case(
        "other_interface",
        jobs.DDP,
        goes("interface", None, "lo"),
        values={"interface": "lo", "quoted": "lo", "network": "127.0.0.0/8"},
    ),
    Case(
        "half_tokens",
        jobs.EXPERTS,
        lambda old, new: in_bfloat16("alltoall")(old, new) and new.ids == [100_001, 100_001],
        "all_to_all_single",
    ),
    *(
        case
        for script in (jobs.FSDP1, jobs.FSDP2)
        for case in (
            Case("no_sync", script, fewer("reduce", 2)),
            Case("keep_parameters", script, fewer("allgather", 1.3)),
            Case("half_gradients", script, in_bfloat16("reduce")),
        )
    ),
    Case("half_gradients", jobs.FABRIC, in_bfloat16("allreduce")),
    Case("no_buffer_broadcast", jobs.FABRIC, fewer("broadcast", 24)),
    Case("no_sync", jobs.FABRIC, fewer("allreduce", 2)),
    Case("mixed_precision", jobs.FABRIC, counts("torch.bfloat16", 0, 24)),
]


def of_trainer(remedy, took_hold, values=None, also_runs="", **had):
    return Case(
        remedy,
        jobs.TRAINER,
        took_hold,
        values=values or {},
        settings={"TrainingArguments": had, **BY_INDEX},
        given=arguments("TrainingArguments", **had) if had else "",
        also_runs=also_runs,
    )


KEEPS_THE_BEST = {
    "eval_strategy": "steps",
    "save_strategy": "steps",
    "load_best_model_at_end": True,
}
_OF_THE_TRAINER = [
    Case("half_gradients", jobs.TRAINER_DDP, in_bfloat16("allreduce")),
    Case("no_buffer_broadcast", jobs.TRAINER_DDP, fewer("broadcast", 16)),
    of_trainer("accumulate", goes("steps", 32, 8), gradient_accumulation_steps=1),
    of_trainer("more_loaders", goes("readers", 1, 8), {"count": 2}),
    of_trainer(
        "more_loaders",
        goes("readers", 4, 8),
        {"count": 2},
        jobs.LOADER_PROCESS,
        dataloader_num_workers=1,
    ),
    of_trainer("persistent_loaders", goes("readers", 4, 1), dataloader_num_workers=1),
    of_trainer("copy_ahead", lambda old, new: new.non_blocking and not old.non_blocking),
    of_trainer("mixed_precision", counts("torch.bfloat16", 0, 32)),
    of_trainer("compile_step", compiles),
    of_trainer("fewer_launches", compiles),
    of_trainer(
        "evaluate_less", counts("evaluations", 8, 4), eval_steps=4, save_steps=4, **KEEPS_THE_BEST
    ),
    of_trainer(
        "evaluate_less", counts("evaluations", 4, 2), eval_strategy="steps", eval_steps=0.25
    ),
    of_trainer("save_less", counts("saves", 8, 2), eval_steps=4, save_steps=4, **KEEPS_THE_BEST),
]


def of_lightning(remedy, took_hold, **had):
    defaults = {
        "val_check_interval": 1.0,
        "check_val_every_n_epoch": 1,
        "accumulate_grad_batches": 1,
    }
    return Case(
        remedy,
        jobs.LIGHTNING,
        took_hold,
        settings={"LightningTrainer": defaults | had},
        given=arguments("Trainer", **had) if had else "",
    )


_OF_LIGHTNING = [
    Case("half_gradients", jobs.LIGHTNING_DDP, in_bfloat16("allreduce")),
    # Lightning broadcasts integers of its own. The one that is left gives the ranks their weights.
    Case(
        "no_buffer_broadcast",
        jobs.LIGHTNING_DDP,
        lambda old, new: new.seen[BUFFERS] == 1 and old.seen[BUFFERS] > old.steps,
    ),
    of_lightning("mixed_precision", goes("output", "torch.float32", "torch.bfloat16")),
    of_lightning("compile_step", compiles),
    of_lightning("fewer_launches", compiles),
    of_lightning("accumulate", goes("steps", 32, 8)),
    of_lightning("no_anomaly_detection", goes("checks", True, False), detect_anomaly=True),
    of_lightning("evaluate_less", counts("evaluations", 4, 2)),
    of_lightning("evaluate_less", counts("evaluations", 8, 4), val_check_interval=0.5),
    of_lightning("evaluate_less", counts("evaluations", 4, 2), val_check_interval=8),
]
_OF_OTHERS = [
    Case("more_loaders", jobs.KERAS, goes("mapping", "_MapDataset", "_ParallelMapDataset")),
    Case("mixed_precision", jobs.KERAS, goes("computes_in", "float32", "bfloat16")),
    Case("more_steps_per_call", jobs.KERAS, goes("steps_per_call", 1, 32)),
    Case("call_model", jobs.KERAS, counts("predict", 1, 0), "guess = "),
    Case(
        "compile_step",
        jobs.KERAS,
        goes("eager", True, False),
        given=arguments("model.compile", run_eagerly=True),
    ),
    Case("smaller_histograms", jobs.XGBOOST, goes("bins", 256, 128)),
    Case("smaller_histograms", jobs.LIGHTGBM, goes("bins", 255, 127)),
    Case("set_threads", jobs.XGBOOST, goes("threads", 2, 1), values={"count": 1}),
    Case("set_threads", jobs.LIGHTGBM, goes("threads", 2, 1), values={"count": 1}),
    Case(
        "parallel_jobs",
        jobs.FOREST,
        goes("jobs", None, 2),
        values={"count": 2, "estimator": "forest"},
    ),
    Case("set_threads", jobs.POOL, goes("threads", 1, 3), values={"count": 3}),
    Case("keep_pool", jobs.POOL, goes("workers", 4, 1)),
    Case("no_delay", jobs.POOL, goes("no_delay", 0, 1)),
]
_OF_SPARK = [
    Case("kryo", jobs.SPARK, goes("serializer", "JavaSerializer", "KryoSerializer")),
    Case("fewer_shuffle_partitions", jobs.SPARK, goes("partitions", 4, 2), values={"count": 2}),
    Case("als_blocks", jobs.SPARK_ALS, goes("blocks", 10, 2), values={"count": 2}),
]
CASES = [*_OF_A_LOOP, *_OF_RANKS, *_OF_THE_TRAINER, *_OF_LIGHTNING, *_OF_OTHERS, *_OF_SPARK]
CASES += tuning_cases.CASES
