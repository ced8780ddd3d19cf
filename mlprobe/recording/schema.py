"""What a recording holds. docs/recording.md describes the framing.

Times are microseconds since the recording began. Processes, threads, flows, frames and stacks are
named by serial numbers that count from 0, because the kernel reuses its ids within a long run.
"""

from enum import IntEnum

FORMAT = 2
MAGIC = b"mlprobe recording "
SUFFIX = ".mlprobe"

# A chunk holds about a second. Anything that expands past this is damage, not data.
MAX_CHUNK_BYTES = 256 << 20

# A GPU is named by the N of its /dev/nvidiaN. Its MIG instances add 1, 2, ... times this.
MIG_STRIDE = 1000
UNREAD = -1  # a figure that NVML refused
OTHER_GPU = "other_gpu"  # among a process's `libraries`: it holds a GPU that has no such file
# The sensor that is `partial` if the command ended while the work that it started went on.
LEFT_RUNNING = "background_work"


class SparkOutcome(IntEnum):
    """Of a job, or of an attempt at a task."""

    SUCCEEDED = 0
    FAILED = 1
    KILLED = 2
    RUNNING = 3  # the log does not tell of its end


# Columns hold integers unless a type follows the name. Each file repeats this table in its header,
# so columns and tables can be added without a new format. migrations/ fills in a new column.
TABLES: dict[str, str] = {
    "ticks": "t_us",
    # A process gets a new row, under the same number, at each exec.
    "processes": "t_us process parent pid command:list executable:str variables:dict",
    "exits": "t_us process",
    # Totals since the process began. `children_cpu_us` covers the children that it has reaped.
    "usage": "t_us process cpu_us children_cpu_us rss_bytes read_bytes written_bytes",
    # Pipes are named by inode, and 0 stands for a stream that is not a pipe. `libraries` includes
    # "rdma" if the process has an RDMA device open.
    "holdings": (
        "t_us process cores libraries:list gpus:list pipes_read:list stdin_pipe stdout_pipe"
        " listening:list other_sockets network_files"
    ),
    # A thread gets a new row when it is renamed.
    "threads": "t_us thread process tid name:str",
    # Where the kernel names no channel, it comes from the system call, or is empty.
    "waits": "wait state:str channel:str",
    # Written only when something changed. The times were spent in the `span_us` before `t_us`.
    "thread_samples": "t_us thread span_us run_us queue_us wait",
    "frames": "frame function:str file:str module:str line",
    "sources": "frame text:str calls:list",
    # A stack is its innermost frame on top of the stack `parent`, which is -1 at the root.
    "stacks": "stack parent frame",
    # What a sample showed beneath its frames. Such a stack repeats another's parent and frame.
    "stack_insides": "stack inside",
    # `model` is the class of the outermost module, and is empty outside any. The flags are 1, 0, or
    # -1 if unread. `autocast` is a dtype, "off", or empty if unread. A shape may be null.
    "insides": (
        "inside model:str module:str module_class:str operator:str backward shapes:list"
        " dtypes:list options:list device:str autocast:str grad training input_shape:list"
        " input_dtype:str"
    ),
    # Increments: the native function that an inside's operator was seen in. `symbol` may be empty.
    "native_symbols": "inside library:str symbol:str count",
    # Of a large matrix that was multiplied: how many of its numbers were read, and were zero.
    "zeros": "shape:list read zeros",
    # Whether a module's `weight` stayed the same while another's changed, so far.
    "still_weights": "model:str module:str still",
    # Written when it changes. `object` tells a process's owners apart, and `value` is JSON. If it
    # is not known where the user's code assigns the owner, `file` is empty.
    "settings": "t_us process object owner:str variable:str name:str value:str file:str line",
    # Totals, of the processes that have loaded PyTorch or NumPy.
    "page_faults": "t_us process minor major user_us system_us",
    "stack_samples": "t_us thread span_us stack",
    # Each stretch of a Python process's sampling. `direct` is 1 for our own reader, whose row that
    # covers a tick was read at that tick, and 0 for py-spy. Of the `taken` rounds, `lost` failed or
    # cut a stack from its root.
    "stack_windows": "t_us process span_us direct taken lost",
    # `native` is 1 for a thread inside a native method, where it may have been blocked.
    "jvm_samples": "t_us thread native stack",
    # The ticks at which a Python process was collecting garbage.
    "gc_samples": "t_us process",
    # A Python loop, by the stack of its own line. `names` are the variables that it assigns.
    "loops": "loop stack last_line names:str",
    # Some of the looks at a thread: a row for each loop that it was in, outermost first, or one of
    # loop -1. `position` counts the turns begun, and `lap` the times that it was seen to fall back.
    # What could not be read is -1. Looks are not always written in order. A row of thread -1
    # says that the process began within the recording.
    "loop_samples": "t_us process thread loop lap position length",
    # A `for` of the user's at any depth, by the frame of its own line. It makes at least `turns`.
    # `recurs` is 0 if its lines show that no turn depends on the last.
    "inner_loops": "frame last_line turns recurs",
    # Totals of PyTorch's backward passes or, if `marked`, of calls of `mlprobe.step`.
    "step_counts": "t_us process marked count samples",
    # Some of the looks at each of a process's optimizers, with the backward passes that had begun.
    # `count` is the optimizer's `own` count of its steps, or else a count of writes that rises by
    # one in each. It is -1 once the optimizer has been freed.
    "updates": "t_us process optimizer count own passes",
    # Now and then, the samples in the batch that a model in training was called on.
    "batches": "t_us process size",
    "flows": "t_us flow namespace local:str remote:str",
    # The processes that hold the socket open, oldest first.
    "flow_holders": "t_us flow processes:list",
    # What a flow had carried before the agent came, which its samples leave out.
    "flow_pasts": "t_us flow sent_bytes received_bytes",
    # Written unless the flow is quiet and empty. The first seven figures are increments.
    # `busy_us` and `window_limited_us` are -1 before Linux 4.10, and `window_bytes` before 5.4.
    "flow_samples": (
        "t_us flow sent_bytes received_bytes sent_segments received_segments retransmits"
        " busy_us window_limited_us unsent_bytes unread_bytes unacked_segments window_bytes"
        " segment_bytes rtt_us min_rtt_us recovering since_sent_ms since_received_ms since_ack_ms"
    ),
    # From the packet sensor. The first two hold increments: each UDP flow's payload, and the
    # messages that the job sent, by the power of ten that their size does not exceed.
    "datagrams": "t_us pid local:str remote:str sent_bytes received_bytes",
    "messages": "t_us protocol:str up_to_bytes count bytes",
    "packets": "t_us read dropped",
    # Totals, of which only the growth has a meaning.
    "host": "t_us busy_us available_bytes disk_read_bytes disk_written_bytes",
    # The same, of only the cores that the job was given. Absent if it was given all.
    "allotted_cpus": "t_us busy_us",
    "cgroup": "t_us quota_millicores throttled_us",
    # The tightest limit on the job's memory, and all that is held under it: `of_cgroup` is 0 where
    # that is the machine's. The last two are of the job's innermost cgroup, or -1.
    "memory": "t_us limit_bytes used_bytes of_cgroup own_cgroup_bytes stalled_us",
    # Written when it changes. A fork's `inherited_bytes` are those that another process of its
    # family is charged for. If `too_large` is 1, its pages could not be read, and that is the most
    # that they may be.
    "process_memory": (
        "t_us process anonymous_bytes inherited_bytes shmem_bytes swapped_bytes too_large"
    ),
    # The most shared memory that the job's processes can hold between them. Written on a change.
    "shared_memory": "t_us most_bytes",
    # In the job's cgroup, during the `span_us` before `t_us`.
    "oom_kills": "t_us span_us count",
    # Added by the wrapper if memory ran out and the agent was killed: the job's end, and the kills
    # in its cgroup since it began, less those of our own processes.
    "aftermath": "t_us exit_code oom_kills",
    "interfaces": "t_us name:str sent_bytes received_bytes",
    # The IPv4 addresses of the interfaces that were up.
    "links": "name:str address:str netmask:str speed_mbit",
    # Totals of each InfiniBand, RoCE or EFA port, while the job has an RDMA device open.
    "rdma": "t_us port:str speed_mbit sent_bytes received_bytes",
    # Of every GPU that the job holds open, whoever uses it.
    "gpus": "t_us gpu name:str busy_percent memory_bytes",
    # Left out while a GPU is idle and has no user. `clock_events` is NVML's mask of reasons.
    "gpu_counters": (
        "t_us gpu sm_percent tensor_percent dram_percent pcie_sent_bytes_per_s"
        " pcie_received_bytes_per_s nvlink_sent_bytes_per_s nvlink_received_bytes_per_s power_mw"
        " clock_mhz clock_events"
    ),
    # `number` is nvidia-smi's.
    "gpu_devices": (
        "t_us gpu number total_bytes power_limit_mw default_power_limit_mw top_clock_mhz"
    ),
    # By NVML's pids, which in a container may be the host's. `listed` is 1 if it has a CUDA context
    # there, and 0 if only its utilisation was given. `here` is 1 if the pid surely means to us what
    # it does to NVML. The last rows are from after the job's end.
    "gpu_users": "t_us gpu pid here listed memory_bytes busy_percent",
    # What CUDA_VISIBLE_DEVICES leaves a process, in CUDA's order. Absent if that cannot be told.
    "gpu_visible": "t_us process gpus:list",
    # From Spark's event log, in its own units. `slots` is 0 once an executor is removed. What
    # Spark did not say is -1.
    "spark_applications": "t_us application ended",
    "spark_executors": "t_us application executor id:str host:str slots",
    # A job that ended or was last seen at `t_us`, its last stage, and the SQL query that it served.
    "spark_jobs": "t_us application span_us stage outcome query",
    # `again` is 1 if it computes an RDD that an earlier stage did, with nothing cached.
    # `fits` is 1 if one of MLlib's estimators started it.
    # `name` is Spark's. `action` and `place` are the user's call and its line, or empty.
    "spark_stages": (
        "application stage attempt name:str again planned_tasks fits action:str place:str query"
    ),
    # Of ended stages. Those that scan the same columns of the same files share an `input`.
    "spark_plans": "t_us application stage attempt operators:list input input_name:str scan_ms",
    # Each value that one of a few harmless settings had, as JSON.
    "spark_settings": "application name:str value:str",
    # A cached RDD that a later stage first used at `t_us`, `span_us` after it was filled.
    "spark_caches": "t_us span_us",
    # For each attempt that failed: its exception's class, or Spark's name for the reason.
    "spark_failures": "t_us cause:str",
    # Attempts. Those at one task share its number within the stage.
    "spark_tasks": (
        "application stage attempt executor launch_us finish_us run_ms cpu_ns gc_ms deserialize_ms"
        " deserialize_cpu_ns result_serialize_ms fetch_wait_ms shuffle_write_ns local_read_bytes"
        " remote_read_bytes shuffle_written_bytes input_bytes result_bytes spilled_bytes"
        " task outcome speculative"
    ),
    "sensors": "t_us name:str state:str reason:str",
    # `exit_code` is negative for a signal. The row is absent if the job's end was not seen.
    "outcome": "t_us exit_code",
    # Totals: the CPU that recording has cost.
    "cost": "t_us agent_cpu_us samplers_cpu_us",
}
