"""A run's curves as metrics of an MLflow run, with its verdict as tags."""

import logging
import os
import re
from pathlib import Path

from mlprobe.analyzers.summary import Analysis
from mlprobe.errors import MlprobeError, cause_of, printable
from mlprobe.views.exports.curves import points

_EXPERIMENT = "mlprobe"


def log_run(analysis: Analysis, store: str | None, run_id: str | None, first_step: int = 0) -> str:
    """Log to that run, or else to a new one, and return its id. `store` is a URI or a path."""
    curves, verdict = points(analysis, first_step), analysis.summary.verdict
    uri = uri_of(store) if store else None
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # it is read as MLflow loads
    # Newer releases want to be told that a folder is meant, which our user has just said.
    os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    # By default it tries a server that is down for four minutes, in silence.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    from mlflow import MlflowClient
    from mlflow.entities import Metric, RunTag

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    metrics = [
        Metric(name, value, round(unix_s * 1e3), step) for name, step, unix_s, value in curves
    ]
    tags = {
        "mlprobe.bottleneck": str(verdict.bottleneck),
        "mlprobe.confidence": str(verdict.confidence),
        "mlprobe.headline": printable(verdict.headline),
    }
    try:
        client, is_new = MlflowClient(uri), not run_id
        if not run_id:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or _EXPERIMENT
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
            started_ms = round((analysis.summary.started_unix_s or 0) * 1e3)
            run_id = str(client.create_run(experiment, started_ms).info.run_id)
        # A run's metrics can only be added to, so a second export leaves out what is there.
        present = {
            (metric.key, metric.step, metric.timestamp)
            for key in client.get_run(run_id).data.metrics.keys() & {m.key for m in metrics}
            for metric in client.get_metric_history(run_id, key)
        }
        new = [m for m in metrics if (m.key, m.step, m.timestamp) not in present]
        client.log_batch(run_id, new, tags=[RunTag(*tag) for tag in tags.items()])
        if is_new:
            client.set_terminated(run_id, end_time=metrics[-1].timestamp)
    except Exception as error:  # each kind of store has errors of its own
        raise MlprobeError(
            f"MLflow did not take the curves: {getattr(error, 'message', cause_of(error))}\n"
            "Name your store with -o or MLFLOW_TRACKING_URI, and a run in it with --run-id."
        ) from None
    return run_id


def uri_of(store: str) -> str:
    if re.match(r"[a-z][\w+.-]+:|databricks$", store):
        return store
    path = Path(store).absolute()
    return f"sqlite:///{path}" if path.suffix == ".db" else path.as_uri()
