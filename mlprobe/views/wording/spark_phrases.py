"""What Spark ran, and what of it failed."""

from mlprobe.analyzers.summary import Stage, Summary
from mlprobe.units import plural, size


def spark_sentence(summary: Summary) -> str | None:
    """As in "23 jobs (1 failed), 42 tasks in 52 attempts (11 failed, 1 killed)"."""
    if not (spark := summary.spark):
        return None
    parts = []
    if spark.jobs:
        ends = _counts({"failed": spark.failed_jobs, "unfinished": spark.running_jobs})
        parts.append(plural(spark.jobs, "job") + ends)
    if spark.tasks:
        tasks = plural(spark.tasks, "task")
        if spark.attempts and spark.attempts > spark.tasks:
            tasks += f" in {plural(spark.attempts, 'attempt')}"
        outcomes = {
            "failed": spark.failed_tasks,
            "killed": spark.killed_tasks,
            "unfinished": spark.running_tasks,
            "speculative": spark.speculative_tasks,
        }
        parts.append(tasks + _counts(outcomes))
    if spark.spilled_bytes:
        parts.append(f"{size(spark.spilled_bytes)} spilled to disk")
    sentence = ", ".join(parts) + "."
    if spark.failures:
        cause = next(iter(spark.failures)).rpartition(".")[2]
        sentence += f" The most common failure was {cause}."
    return sentence


def operators_of(stage: Stage) -> str:
    return " > ".join(stage.operators or ())


def _counts(by_word: dict[str, int | None]) -> str:
    told = [f"{count:,} {word}" for word, count in by_word.items() if count]
    return f" ({', '.join(told)})" if told else ""
