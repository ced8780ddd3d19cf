"""The remedies that hold on any platform. A platform's own form of one takes its place."""

import ast
from dataclasses import replace

from mlprobe.analyzers.platforms import array_remedies
from mlprobe.analyzers.platforms.remedy import (
    AT_TOP,
    BEFORE_LOOP,
    IN_PLACE,
    IN_SHELL,
    Job,
    Remedy,
    Values,
    WhatIfRow,
)
from mlprobe.analyzers.platforms.source_line import arguments_of, statement_in, whole_call
from mlprobe.analyzers.platforms.trial import Trial
from mlprobe.analyzers.vocabulary import Activity, Effect, Section

BFLOAT16_GRADIENTS = "Each gradient keeps its range, and is rounded to about three digits."
PYTHON_RUNS_ONCE = (
    "The step's Python code then runs only once, so what it draws or counts with Python or NumPy is"
    " frozen. With the framework's operations alone, only the rounding differs."
)
HALF_PRECISION = WhatIfRow("half_precision", 2, "Gradients in half precision")
_OTHER_BATCHES = "The batches are made up differently, so the model sees its data in another order."


def _every(turns: int, counter: str) -> str:
    """Code that runs the user's line only now and then."""
    return (
        f"{AT_TOP}\nimport itertools\n{counter} = itertools.count()\n"
        f"{IN_PLACE}\nif next({counter}) % {turns} == 0:\n    {{source}}"
    )


def _if_no_jvm(job: Job) -> Values | None:
    """Its collections are not Python's."""
    return None if job.runs("java.* scala.*") else {}


def thread_counts(cores: int, workers: int) -> list[int]:
    return sorted({1, max(cores // workers, 1)})


def _deferred_call(_: Job, source: str) -> Values:
    """The function and its arguments, as an executor's `submit` takes them."""
    if not (call := whole_call(source)):
        return {}
    return {"call": ", ".join([ast.unparse(call.func), *arguments_of(call)])}


def _pool_in_loop(job: Job, _: str) -> Values:
    """A pool with an initializer may be given something new each time."""
    found = job.find(r"^with ([\w.]*Pool(Executor)?\(.*\)) as (\w+):$")
    if not found or "init" in found[1][1] or not statement_in(found[1][1]):
        return {}
    place, line = found
    return {"opens": place, "pool": line[1], "variable": line[3]}


ACCUMULATE = Remedy(
    "accumulate",
    "Exchange a quarter as often, with batches 4 times as large.",
    Effect.CHANGES,
    "The model makes a quarter as many updates, so tune its learning rate again.",
    what_if=WhatIfRow("accumulation", 4, "Accumulating 4 batches"),
)
NO_SYNC = Remedy(
    "no_sync", "Exchange the gradients only after a step's last backward pass.", Effect.ROUNDING
)
HALF_TOKENS = Remedy(
    "half_tokens",
    "Send the tokens of the all-to-all{at} in bfloat16, and cast them back when they arrive.",
    Effect.ROUNDING,
    "The tokens and their gradients are rounded to about three digits.",
)
READ_ON_EACH_RANK = Remedy(
    "read_on_each_rank",
    "Let each rank read its own batches{at}, from a copy of the data that is near it.",
    Effect.CHANGES,
    "Unless each rank takes the part that it was sent before, the batches are made up differently.",
)
MORE_LOADERS = Remedy(
    "more_loaders",
    "Prepare the batches{at} ahead, in {processes}.",
    Effect.CHANGES,
    "Give each process its own part of the data and its own seed, or samples will repeat.",
    what_if=WhatIfRow("loaders", None, "{loaders} for each worker"),
    trial=Trial((Section.DATA,), lambda cores, workers: [min(max(cores // workers - 1, 1), 8)]),
)
PERSISTENT_LOADERS = Remedy(
    "persistent_loaders",
    "Start the loaders once, and keep them between epochs.",
    Effect.CHANGES,
    "What the loop changes in the data set between epochs no longer reaches them. If it"
    " changes nothing, only the random draws differ.",
    trial=Trial(),
)
PREPARE_ONCE = Remedy(
    "prepare_once",
    "Do the work{at} once, before training, and keep the result in arrays or on disk.",
    Effect.CHANGES,
    "Leave anything random, such as augmentation or masking, in the loop. Prepared once, it would"
    " be the same in every epoch.",
)
FETCH_AT_ONCE = Remedy("fetch_at_once", "Fetch a whole batch in each request{at}.", Effect.NONE)
EVALUATE_LESS = Remedy(
    "evaluate_less",
    "Evaluate half as often.",
    Effect.CHANGES,
    "Early stopping, or a learning rate that follows the score, reacts later. Without those,"
    " learning is the same.",
    what_if=WhatIfRow("evaluation", 2, "Evaluating half as often"),
)
SAVE_LESS = Remedy(
    "save_less",
    "Save a quarter as often{at}, and once more after the loop. A crash then loses more work."
    " Leave a save that only keeps the best model so far.",
    Effect.NONE,
    code=_every(4, "save_turns")
    + "\n# After the training loop, in the process that saves:\n{source}",
    what_if=WhatIfRow("checkpoint", 4, "Saving a quarter as often"),
)
SET_THREADS = Remedy(
    "set_threads",
    "Set OMP_NUM_THREADS to {count}.",
    Effect.ROUNDING,
    code=f"{IN_SHELL}\nexport OMP_NUM_THREADS={{count}}",
    trial=Trial(),
)
SYNC_LESS = Remedy(
    "sync_less",
    "Keep the value{at} on the GPU, and read it back only every 50th step.",
    Effect.CHANGES,
    "If the loop decides anything by that value, it decides later. If it is only shown, learning is"
    " the same.",
)
COPY_AHEAD = Remedy("copy_ahead", "Copy the next batch{at} while the GPU works.", Effect.NONE)
MIXED_PRECISION = Remedy(
    "mixed_precision",
    "Compute in bfloat16.",
    Effect.ROUNDING,
    "The layers compute to about three digits, and the weights keep their precision.",
)
LARGER_TASKS = Remedy(
    "larger_tasks",
    "Give each task ten times the work, in fewer tasks.",
    Effect.CHANGES,
    "If the model is updated after each task, or each has its own seed, the result differs. If"
    " their results are only added up or collected, it is the same but for rounding.",
)
WAIT_FOR_ALL = Remedy(
    "wait_for_all",
    "Start all of a round's tasks before waiting for any{at}.",
    Effect.CHANGES,
    "If a task uses what an earlier one of its round computed, it no longer can. If they are"
    " independent, the result is the same.",
)

_OF_THE_LOOP = [
    EVALUATE_LESS,
    SAVE_LESS,
    Remedy("no_debugging", "Run without the debugger, tracer or checks{at}.", Effect.NONE),
    Remedy(
        "compile_once",
        "Compile the code{at} once, outside the loop, for inputs of a few fixed shapes.",
        Effect.ROUNDING,
        "If you pad a batch to a fixed shape, mask the padding out of the loss.",
    ),
    Remedy(
        "log_less",
        "Log{at} only every 10th step.",
        Effect.NONE,
        code=_every(10, "log_turns"),
        what_if=WhatIfRow("line", 10, "Running {place} every 10th step"),
    ),
    Remedy(
        "run_line_less",
        "If {place} only reports, run it every 10th step. If training needs its result, compute"
        " what does not change once, before the loop, and the rest on whole arrays.",
        Effect.CHANGES,
        "It does if training uses a result that is skipped.",
        code=_every(10, "line_turns"),
        what_if=WhatIfRow("line", 10, "Running {place} every 10th step"),
    ),
    Remedy(
        "out_of_loop",
        "The time{at} goes to the loop at {loop}, which makes {turns} turns or more. Compute what"
        " is the same in every turn once, before that loop, and the rest on whole arrays. Keep any"
        " result that is the same in every epoch. If it only reports, run it less often.",
        Effect.CHANGES,
        "It does if a result that is kept or skipped would have differed, as a random one does.",
    ),
    Remedy(
        "whole_arrays",
        "Replace the loop{at} with NumPy's operations on whole arrays, such as one matrix product.",
        Effect.ROUNDING,
    ),
    Remedy(
        "call_in_background",
        "Make the call{at} from a background thread. If calls then pile up, send many steps'"
        " values in each.",
        Effect.CHANGES,
        "The loop goes on without the answer, and without any error. If it uses neither, learning"
        " is the same.",
        code=f"{AT_TOP}\nfrom concurrent.futures import ThreadPoolExecutor\n"
        f"background = ThreadPoolExecutor(1)\n{IN_PLACE}\nbackground.submit({{call}})",
        fills=_deferred_call,
    ),
    Remedy(
        "run_program_less",
        "Run the program{at} only every 10th step.",
        Effect.CHANGES,
        "If training uses what the program gives, it uses an older result. If that is only shown,"
        " learning is the same.",
        code=_every(10, "program_turns"),
    ),
    Remedy(
        "call_for_many_rows",
        "Call {package}{at} once for many rows, in place of once for each.",
        Effect.CHANGES,
        "If a call updates the model, or uses what the last one gave, the result differs. If the"
        " calls are independent, only the rounding does.",
    ),
    Remedy(
        "remove_collect",
        "Remove the `gc.collect()`{at}. Python still collects by itself.",
        Effect.NONE,
        code=f"{IN_PLACE}\npass  # was: {{source}}",
        trial=Trial(removes="gc.collect"),
    ),
    Remedy(
        "freeze_gc",
        "Call `gc.freeze()` after set-up, so that collections skip what it made.",
        Effect.NONE,
        code=f"{BEFORE_LOOP}\nimport gc\ngc.freeze()",
        trial=Trial((Activity.GC,), values=_if_no_jvm, holds="gc.get_freeze_count() > 0"),
    ),
    Remedy(
        "serialize_less",
        "Encode what does not change{at} only once, and send arrays in place of many small"
        " objects.",
        Effect.NONE,
    ),
    Remedy(
        "use_processes",
        "Run the other thread's work in a process, which has a GIL of its own.",
        Effect.CHANGES,
        "A process shares no objects with the loop. If the thread changed none that training"
        " reads, learning is the same.",
    ),
    Remedy(
        "remove_sleep",
        "Remove or shorten the wait{at}.",
        Effect.CHANGES,
        "If the wait gives something else time to finish, such as a simulator or a writer of data,"
        " the loop may run ahead of that. Otherwise learning is the same.",
    ),
    Remedy("write_less", "Write or sync less often{at}.", Effect.NONE),
    Remedy(
        "bound_growth",
        "Find what grows with every step{at}, such as a list, a tensor or a graph that is kept."
        " Bound it, or build it once at the end.",
        Effect.CHANGES,
        "If training reads what has grown, such as a replay buffer or a state with its gradients,"
        " a bound changes what is learnt.",
    ),
]
_OF_INPUT = [
    MORE_LOADERS,
    PERSISTENT_LOADERS,
    PREPARE_ONCE,
    FETCH_AT_ONCE,
    Remedy(
        "keep_connection",
        "Keep one client or session open{at}, in place of a new connection for each request.",
        Effect.NONE,
    ),
    Remedy("read_from_memory", "Copy the data to /dev/shm, or to a faster disk.", Effect.NONE),
]
_OF_THE_NETWORK = [
    ACCUMULATE,
    NO_SYNC,
    Remedy(
        "send_less",
        "Send half as many bytes{at}, or fewer. Leave out what the receiver has already, such as"
        " weights that did not change, or send 16-bit numbers in place of 32-bit ones.",
        Effect.CHANGES,
        "float16 turns numbers under 6e-8 into 0, and those over 65,504 into infinity. bfloat16"
        " keeps the range, and only rounds.",
    ),
    Remedy(
        "gather_less",
        "Gather less{at}. If only a mean, a sum or a few rows are used, as for a metric, work that"
        " out on each rank and gather the results. Otherwise send 16-bit numbers.",
        Effect.CHANGES,
        "What is only reported changes nothing. 16-bit numbers are rounded to about three digits.",
    ),
    READ_ON_EACH_RANK,
    HALF_TOKENS,
    Remedy(
        "fuse_messages",
        "Join the small messages or collectives{at}, ten or more into one.",
        Effect.ROUNDING,
    ),
    Remedy(
        "remove_barrier",
        "Remove the barrier{at}, unless a rank then reads what another has just written. Each"
        " collective already waits for the ranks whose data it needs.",
        Effect.NONE,
    ),
    Remedy(
        "no_delay",
        "Set TCP_NODELAY on the socket.",
        Effect.NONE,
        code="# `connection` stands for your socket.\n"
        "# After the socket is connected, at both ends:\nimport socket\n"
        "connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)",
    ),
    Remedy(
        "larger_socket_buffers",
        "Leave SO_SNDBUF and SO_RCVBUF unset, so that the kernel sizes the buffers. If they are"
        " unset, raise net.ipv4.tcp_rmem and tcp_wmem. A faster link will not help.",
        Effect.NONE,
    ),
    Remedy(
        "find_packet_loss",
        "Find where packets are dropped: look at the ports' error counters (`ethtool -S`), the"
        " cables, the MTU and any rate limit. A faster link will not help.",
        Effect.NONE,
    ),
    Remedy(
        "other_interface",
        "Use {interface}: name it in GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME, and give the"
        " launcher addresses in {network}.",
        Effect.NONE,
        code=f"{IN_SHELL}\nexport GLOO_SOCKET_IFNAME={{quoted}} NCCL_SOCKET_IFNAME={{quoted}}",
    ),
    Remedy(
        "partition_variables",
        "Partition the largest variables, so that every server holds a part of each.",
        Effect.NONE,
    ),
    Remedy("faster_link", "Get a link twice as fast.", Effect.NONE, costs_money=True),
]
_OF_CORES = [
    SET_THREADS,
    Remedy(
        "raise_cpu_limit",
        "Raise the container's CPU limit to {count}, as with Docker's `--cpus={count}`.",
        Effect.NONE,
        costs_money=True,
    ),
    Remedy(
        "own_cores",
        "Give each worker cores of its own, or remove the pinning (taskset, --cpu-bind,"
        " KMP_AFFINITY, OMP_PROC_BIND).",
        Effect.NONE,
    ),
    Remedy(
        "more_cores",
        "Run the job on {count} cores, one for each of its busy processes.",
        Effect.NONE,
        costs_money=True,
    ),
    Remedy(
        "move_neighbours",
        "Stop or move the other programs on {node}, or give the job cores of its own.",
        Effect.NONE,
    ),
]
_OF_WORKERS = [
    LARGER_TASKS,
    WAIT_FOR_ALL,
    Remedy(
        "send_once",
        "Each task{at} pickles its function's object and its arguments. Send what does not change"
        " only once, through the pool's `initializer`.",
        Effect.NONE,
    ),
    Remedy(
        "keep_pool",
        "Create the pool once, before the loop, and reuse it.",
        Effect.CHANGES,
        "Its workers no longer inherit what the loop changes in global variables, so pass that to"
        " each task. Nor does the end of the `with` block wait for their tasks.",
        code=f"{BEFORE_LOOP}\nimport contextlib\nkept_pool = {{pool}}\n"
        "# In place of {opens}:\nwith contextlib.nullcontext(kept_pool) as {variable}:",
        fills=_pool_in_loop,
    ),
    Remedy(
        "move_driver_work", "Move the driver's work{at} into the workers' tasks.", Effect.ROUNDING
    ),
    Remedy("share_work", "Give each rank a share of the work{at}.", Effect.ROUNDING),
    Remedy(
        "rebalance",
        "Give {worker} as much work{at} as the others have. If it has that already, move it to a"
        " machine like theirs.",
        Effect.CHANGES,
        _OTHER_BATCHES,
    ),
    Remedy(
        "even_batches",
        "Give every rank the same amount of work in each step, such as samples of similar length.",
        Effect.CHANGES,
        _OTHER_BATCHES,
    ),
]
_OF_HANGS = [
    Remedy(
        "join_collective",
        "Find what kept {who} from the collective that the others are in. Every rank must call it.",
        Effect.NONE,
    ),
    Remedy(
        "match_collectives",
        "Make {who} call the same collectives as the others, in the same order and sizes.",
        Effect.NONE,
    ),
    Remedy(
        "revive_rank",
        "Read the log of {who}, and the kernel's on that node, for why it ended or stopped.",
        Effect.NONE,
    ),
    Remedy("mend_link", "Check the links, routes and firewalls between the nodes.", Effect.NONE),
    Remedy(
        "check_gpu",
        "Check the GPU of {who}, in the rank's log and for Xid errors in the kernel's.",
        Effect.NONE,
    ),
    Remedy(
        "check_transport",
        "Check the links and the GPUs of that call's members. `mlprobe attach` sees a cut link.",
        Effect.NONE,
    ),
    Remedy(
        "compare_stacks",
        "Every rank must reach the same calls in the same order. The stacks do not show which did"
        " not. In PyTorch, turn on Flight Recorder and give its dumps to `mlprobe report`.",
        Effect.NONE,
    ),
]
_OF_GPUS = [
    SYNC_LESS,
    COPY_AHEAD,
    MIXED_PRECISION,
    Remedy(
        "copy_back_less",
        "Reduce the result on the GPU, and copy back{at} only what you need.",
        Effect.ROUNDING,
    ),
    Remedy("fewer_launches", "Compile the step into a few kernels.", Effect.ROUNDING),
    Remedy(
        "larger_batch",
        "Double each GPU's batch. If the job accumulates gradients, halve the number of"
        " micro-batches with it.",
        Effect.CHANGES,
        "Unless a step has as many samples as before, tune the learning rate again.",
    ),
    Remedy(
        "shorter_stage",
        "Move layers from the stage of {worker} to the other stages. The last stage also computes"
        " the loss, so it needs fewer.",
        Effect.ROUNDING,
    ),
    Remedy(
        "use_gpu",
        "Move the model and its batches to the GPU, which runs next to none of the work.",
        Effect.ROUNDING,
    ),
    Remedy(
        "free_gpu",
        "Choose a free GPU with CUDA_VISIBLE_DEVICES. `nvidia-smi` lists who is on each.",
        Effect.NONE,
    ),
    Remedy("cool_gpu", "Check its cooling, or move the job to another GPU.", Effect.NONE),
    Remedy(
        "check_power_supply",
        "Have its power supply and cooling checked, or move the job to another GPU.",
        Effect.NONE,
    ),
    Remedy(
        "raise_power_limit",
        "Have the limit raised to its default, with `nvidia-smi --power-limit`.",
        Effect.NONE,
    ),
]
_OF_MEMORY = [
    Remedy(
        "keep_less",
        "Find what each step keeps, such as outputs, or losses that still hold their graph. Keep"
        " plain numbers, or write to disk. If it is a cache, give it a size limit.",
        Effect.CHANGES,
        "If gradients are meant to flow through what is kept, such as a recurrent state, detaching"
        " it changes what is learnt.",
    ),
    Remedy(
        "dataset_in_arrays",
        "A forked loader copies each page that it touches, and reading a Python object counts. Hold"
        " the data set in NumPy or Arrow arrays, not in lists or dicts, and give any cache a size"
        " limit.",
        Effect.NONE,
    ),
    Remedy(
        "free_memory",
        "Most of it is not held by the job's processes. Stop or move other programs, and look for"
        " files in /dev/shm.",
        Effect.NONE,
    ),
    Remedy(
        "raise_memory_limit",
        "Raise the cgroup's memory limit, as with Docker's `--memory`.",
        Effect.NONE,
        costs_money=True,
    ),
    Remedy("more_memory", "Use a machine with more memory.", Effect.NONE, costs_money=True),
]
REMEDIES = [
    *_OF_THE_LOOP,
    *_OF_INPUT,
    *_OF_THE_NETWORK,
    *_OF_CORES,
    *_OF_WORKERS,
    *(replace(remedy, mends_a_hang=True) for remedy in _OF_HANGS),
    *_OF_GPUS,
    *_OF_MEMORY,
    *array_remedies.REMEDIES,
]
