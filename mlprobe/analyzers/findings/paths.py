"""The findings that are time under a call path. The first row that matches a second claims it."""

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Cost
from mlprobe.analyzers.findings import (
    allocator,
    array_calls,
    backward,
    data,
    gpu,
    gradients,
    graph_calls,
    inner_loops,
    large_tensors,
    loop,
    model_code,
    operators,
    pool,
    precision,
    tuning,
    unused_outputs,
    wasted_work,
)
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import LARGE, NOTICEABLE
from mlprobe.analyzers.findings.path_rule import Fix, PathRule
from mlprobe.analyzers.platforms.rules import FrameKind, Tag
from mlprobe.analyzers.vocabulary import (
    EXCHANGES,
    MODEL,
    ON_CPU,
    Activity,
    Bottleneck,
    Resource,
    Section,
)


def _is_anomaly_detection(cost: Cost) -> bool:
    return any(frame.module == "torch.fx.traceback" for frame in cost.end.stack.frames)


def _calls_collector(cost: Cost) -> bool:
    return cost.end.stack.label.activity is Activity.GC


def _in_jvm(cost: Cost) -> bool:
    return all(getattr(process, "jvm", None) for process in cost.end.seconds)


def _sets_off_collector(cost: Cost) -> bool:
    return not _calls_collector(cost) and not _in_jvm(cost)


def _java_serializes_shuffle(cost: Cost) -> bool:
    """Spark serializes the tasks themselves with Java's classes, whatever it is told."""
    return cost.has(Tag.JAVA_SERIALIZES) and cost.end.stack.label.enclosing is Activity.SHUFFLE


def _logs(cost: Cost) -> bool:
    return cost.own.stack.section is Section.LOGGING


def _prepares_data(cost: Cost) -> bool:
    return cost.own.stack.section is Section.DATA


# Time that one setting removes almost whole matters from a smaller share.
_WASTE = NOTICEABLE / 2

_OF_OPERATORS = (
    PathRule(
        "costly_call",
        array_calls.method_for,
        NOTICEABLE,
        "{call}{at} takes {share} of training. At that size, another method is faster.",
        (array_calls.other_method,),
        for_each=lambda _, cost: cost.line,
        details=array_calls.call_and_shape,
    ),
    PathRule(
        "distribution_checks",
        tuning.checks_distribution,
        _WASTE,
        "`torch.distributions` checks its arguments and samples{at}, for {share} of training.",
        (Fix("no_distribution_checks", 0.9),),
    ),
    PathRule(
        "unfused_optimizer",
        tuning.is_unfused_update,
        _WASTE,
        "{call} makes a pass over the weights for each term of its update, which takes {share} of"
        " training.",
        (tuning.fuse,),
        holds=tuning.could_fuse,
        details=tuning.optimizer_class,
    ),
    # After the optimizer's, since fusing saves much of the same time and leaves learning alone.
    backward.dense_embedding,
    large_tensors.pairwise_tensor,
    large_tensors.mostly_zeros,
    gradients.unused_gradients,
    gradients.repeated_backward,
    unused_outputs.unused_rows,
    backward.slow_backward,
    PathRule(
        "recomputed_activations",
        wasted_work.is_recomputing,
        NOTICEABLE,
        "Gradient checkpointing runs the forward pass again{at}, for {share} of training.",
        (Fix("keep_activations", 1),),
        holds=wasted_work.has_memory_to_spare,
    ),
    PathRule(
        "slow_dtype",
        precision.is_in_half,
        LARGE,
        "This processor has no instructions for {dtype}. Arithmetic in it takes {share} of"
        " training.",
        (precision.full_precision,),
        holds=precision.is_emulated,
        details=precision.main_type,
    ),
    PathRule(
        "padding",
        operators.is_in_passes,
        NOTICEABLE,
        "Of the tokens that the model is given, {padded} are padding. Computing on padding that"
        " could be left out takes {share} of training.",
        (wasted_work.less_padding,),
        holds=operators.on_cpu,
        measured=wasted_work.padding_share,
        details=wasted_work.padded_tokens,
    ),
    PathRule(
        "small_micro_batch",
        wasted_work.is_in_training_pass,
        NOTICEABLE,
        "Each update accumulates {passes} small micro-batches. The fixed cost of those passes takes"
        " {share} of training.",
        (wasted_work.larger_micro_batch,),
        holds=operators.on_cpu,
        measured=wasted_work.repeated_share,
        details=wasted_work.micro_batches,
    ),
    PathRule(
        "evaluation_with_gradients",
        wasted_work.evaluates_with_gradients,
        _WASTE,
        "Evaluation runs with gradients on. Keeping the graph costs about {share} of training.",
        (wasted_work.no_grad,),
        holds=wasted_work.needs_no_gradients,
        measured=wasted_work.graph_share,
    ),
    PathRule(
        "slow_dtype",
        precision.is_in_double,
        LARGE,
        "Arithmetic in float64 takes {share} of training. In float32 it would take half as long.",
        (Fix("single_precision", 0.5),),
        holds=operators.on_cpu,
    ),
)
# These are spread over the whole model, so they share out what no line or section has claimed.
_OF_THE_WHOLE_MODEL = (
    wasted_work.unsharded_data,
    PathRule(
        "page_faults",
        allocator.computes_on_arrays,
        NOTICEABLE,
        "`malloc` returns freed memory to the kernel and then asks for it again. That causes"
        " {faults} page faults a second, and takes about {share} of training.",
        (Fix("malloc_thresholds", 0.9),),
        holds=allocator.reuses_memory,
        measured=allocator.unclaimed_faulting_share,
        details=allocator.fault_rate,
    ),
    PathRule(
        "channels_first",
        precision.is_on_images,
        NOTICEABLE,
        "The images are stored channel by channel, which costs convolutions, normalization and"
        " pooling about {share} of training.",
        (Fix("channels_last", 1),),
        holds=precision.has_channels_first,
        measured=precision.reordering_share,
    ),
    PathRule(
        "unused_bfloat16",
        precision.would_gain_from_bfloat16,
        LARGE,
        "Arithmetic in float32 takes {share} of training, on a processor that has instructions for"
        " bfloat16.",
        (Fix("mixed_precision", 0.5),),
        holds=precision.has_unused_bfloat16,
    ),
)

PATH_RULES = (
    PathRule(
        "debug_mode",
        lambda cost: cost.has(Tag.DEBUGGING),
        NOTICEABLE,
        "A debugging aid is on, and takes {share} of training to trace or check the code.",
        (
            Fix("no_anomaly_detection", 1, only=_is_anomaly_detection),
            Fix("no_debugging", 1, only=lambda cost: not _is_anomaly_detection(cost)),
        ),
    ),
    graph_calls.pipeline_setup,
    PathRule(
        "recompilation",
        lambda cost: cost.is_in(Section.COMPILATION),
        LARGE,
        "Compiling again and again{at} takes {share} of training.",
        (loop.compile_once,),
        holds=loop.compiles_again,
    ),
    PathRule(
        "checkpoint_stall",
        lambda cost: cost.end.activity is Activity.CHECKPOINT or cost.is_in(Section.CHECKPOINT),
        NOTICEABLE / 2,
        "The job stands still for {share} of training while {process} saves{at}.",
        (Fix("save_less", 0.75),),
    ),
    PathRule(
        "blocking_call",
        lambda cost: (
            cost.own.stack.label.kind is FrameKind.CALL
            and cost.bottleneck is not Bottleneck.INPUT
            and not _prepares_data(cost)
        ),
        NOTICEABLE,
        "The training thread waits for a web service{at}, for {share} of training.",
        (Fix("call_in_background", 1),),
    ),
    PathRule(
        "external_program",
        lambda cost: (
            cost.own.stack.section in (Section.OTHER, Section.LOGGING)
            and any(frame.module == "subprocess" for frame in cost.own.stack.frames)
        ),
        NOTICEABLE,
        "The training thread waits for another program{at}, for {share} of training.",
        (Fix("run_program_less", 0.9),),
        holds=loop.runs_a_model,
    ),
    PathRule(
        "loader_startup",
        lambda cost: cost.bottleneck is Bottleneck.INPUT,
        NOTICEABLE,
        "The job started {started} loaders during training. Waiting for them to start and stop"
        " takes {share} of it.",
        (data.persistent_loaders,),
        measured=data.starting_share,
        details=data.started_loaders,
    ),
    PathRule(
        "pool_startup",
        pool.is_starting,
        LARGE,
        "The driver started new workers at least {times} times. Their start-up takes about {share}"
        " of training.",
        (Fix("keep_pool"),),
        holds=pool.starts_again,
        details=pool.starts,
    ),
    PathRule(
        "launch_bound",
        gpu.launches,
        LARGE,
        "The GPU is idle for {share} of training while Python is in the model: it finishes each"
        " operation before the next is launched.{room}",
        (gpu.fewer_launches, gpu.larger_batch),
        details=gpu.room_for_batch,
        holds=lambda _, evidence: gpu.idle_share(evidence),
    ),
    PathRule(
        "call_overhead",
        lambda cost: (
            cost.has(Tag.DISPATCHES)
            and cost.own.stack.section not in (Section.COMPILATION, Section.DATA)
        ),
        LARGE,
        "Operations that are run one by one take {share} of training{most}.",
        (Fix("compile_step", 0.9),),
        details=loop.most_of_all,
    ),
    graph_calls.call_overhead,
    PathRule(
        "gc_pauses",
        lambda cost: cost.end.activity is Activity.GC,
        NOTICEABLE,
        "Garbage collection takes {share} of training, most of all in {process}.",
        (
            Fix("remove_collect", 1, only=_calls_collector),
            Fix("freeze_gc", 1, only=_sets_off_collector),
            Fix("larger_heap", only=_in_jvm),
        ),
    ),
    *_OF_OPERATORS,
    PathRule(
        "hot_line",
        loop.is_own_work,
        LARGE,
        "Work that is no part of the model takes {share} of training{at}{within}.",
        (
            Fix("log_less", 0.9, only=_logs),
            loop.out_of_inner_loop,
            Fix("prepare_once", 0.9, only=_prepares_data),
            Fix(
                "run_line_less", 0.9, only=lambda cost: not _logs(cost) and not _prepares_data(cost)
            ),
        ),
        for_each=Evidence.line_beside_model,
        holds=loop.outweighs_backward,
        details=loop.inner_line,
    ),
    PathRule(
        "frequent_logging",
        _logs,
        LARGE,
        "Logging takes {share} of training{most}.",
        (lambda found, _, evidence: evidence.advise("log_less", 0.9 * found.share, None),),
        details=loop.most_of_all,
    ),
    PathRule(
        "call_overhead",
        loop.is_in_library,
        LARGE,
        "Calls of {package}{at} take {share} of training, mostly in its Python code and not in"
        " arithmetic.",
        (loop.call_for_many_rows,),
        for_each=lambda _, cost: cost.line,
        holds=loop.is_call_overhead,
        details=loop.called_package,
    ),
    PathRule(
        "slow_input",
        lambda cost: cost.bottleneck is Bottleneck.INPUT or cost.end.activity is Activity.INPUT,
        NOTICEABLE,
        "Getting the data takes {share} of training{most}.",
        (
            data.whole_batches,
            data.more_loaders,
            data.prepare_once,
            Fix("keep_connection", 1, only=lambda cost: cost.has(Tag.CONNECTS)),
            data.fetch_at_once,
            Fix("read_from_memory", 1, only=lambda cost: cost.end.resource is Resource.DISK),
        ),
        details=loop.most_of_all,
    ),
    inner_loops.loop_in_model,
    inner_loops.loop_over_rows,
    model_code.frozen_model,
    unused_outputs.repeated_forward,
    PathRule(
        "frequent_evaluation",
        lambda cost: cost.is_in(Section.EVALUATION) and cost.bottleneck is not Bottleneck.STRAGGLER,
        LARGE,
        "Evaluation takes {share} of training{most}.",
        (wasted_work.evaluate_less,),
        details=loop.most_of_all,
    ),
    PathRule(
        "serialization_hotspot",
        lambda cost: cost.end.activity is Activity.SERIALIZATION,
        NOTICEABLE,
        "Serialization takes {share} of training{most}.",
        (pool.serialize_less, Fix("kryo", only=_java_serializes_shuffle)),
        holds=pool.is_beyond_tasks_own,
        details=loop.most_of_all,
    ),
    PathRule(
        "gil_contention",
        lambda cost: cost.via is Via.OWN and cost.own.resource in ON_CPU,
        NOTICEABLE,
        "The training thread of {process} waits for the GIL for {share} of training, while other"
        " Python threads run{rival}.",
        (Fix("use_processes", 1),),
        measured=loop.behind_gil,
        details=loop.rival_for_gil,
    ),
    wasted_work.tiny_batch,
    PathRule(
        "small_operations",
        operators.is_in_model,
        2 * LARGE,
        "Operators on a few thousand numbers or fewer take {share} of training. Each costs more to"
        " start than to compute.",
        (operators.compile_model, operators.call_on_more_rows),
        holds=operators.on_cpu,
        measured=operators.tiny_share,
    ),
    PathRule(
        "small_operations",
        lambda cost: cost.own.stack.section in MODEL and cost.via is Via.OWN,
        LARGE,
        "The model's steps spend {share} of training in the framework's Python code, which runs"
        " their operations one by one.",
        (operators.compile_interpreted,),
        measured=loop.interpreted_model_share,
    ),
    model_code.ignored_labels,
    model_code.fixed_filter,
    model_code.repeated_tensors,
    large_tensors.unfused_attention,
    *_OF_THE_WHOLE_MODEL,
    PathRule(
        "idle_cores",
        lambda cost: cost.has(Tag.ONE_BY_ONE) and cost.end.resource is Resource.CPU,
        LARGE,
        "Jobs that could run side by side run one after another{at} for {share} of training, while"
        " cores are idle.",
        (loop.parallel_jobs,),
        holds=loop.could_run_side_by_side,
    ),
    PathRule(
        "sleeping",
        lambda cost: cost.bottleneck is Bottleneck.IDLE,
        LARGE,
        "The job sleeps{at} for {share} of training.",
        (Fix("remove_sleep", 1, only=lambda cost: cost.end.stack.label.kind is FrameKind.SLEEP),),
    ),
    PathRule(
        "slow_disk",
        lambda cost: cost.bottleneck is Bottleneck.DISK,
        LARGE,
        "The job waits for the disk{at} for {share} of training.",
        (Fix("write_less", only=lambda cost: cost.end.stack.label.kind is FrameKind.FILE),),
    ),
    PathRule(
        "task_overhead",
        lambda cost: cost.end.activity in EXCHANGES and cost.end.resource in ON_CPU,
        LARGE,
        "Moving {what} between processes takes {share} of training.",
        (pool.cheaper_tasks,),
        holds=pool.hands_out_tasks,
        details=pool.what_moves,
    ),
    PathRule(
        "one_at_a_time",
        lambda cost: (
            cost.via in (Via.TURN, Via.SLOWER)
            and cost.end.activity not in EXCHANGES
            and cost.bottleneck is not Bottleneck.STRAGGLER
        ),
        LARGE,
        "Workers have no task for {share} of training, while another one works and the driver"
        " waits for it.",
        (pool.wait_for_all,),
        holds=pool.has_cores_for_all,
    ),
    PathRule(
        "driver_bound",
        lambda cost: cost.via is Via.PROVIDER and cost.end.resource is not Resource.NETWORK,
        LARGE,
        "Workers idle for {share} of training while the driver {works}. More workers will not"
        " help.",
        (pool.one_select, pool.cut_plan, pool.move_driver_work),
        holds=pool.waits_for_driver,
        details=pool.drivers_work,
    ),
)
