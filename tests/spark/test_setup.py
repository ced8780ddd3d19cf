import os
import shutil

import pytest

from mlprobe.agents.spark_setup import prepare_event_log


@pytest.fixture
def environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "home" / "conf").mkdir(parents=True)
    (tmp_path / "job.py").write_text("# spark.eventLog.dir is not set here\nimport settings\n")
    return {"SPARK_HOME": str(tmp_path / "home"), "SPARK_SUBMIT_OPTS": "-Dmine=1"}


def test_the_log_goes_to_a_private_folder_and_the_users_options_stay(environment):
    folder = prepare_event_log(["spark-submit", "--deploy-mode", "client", "job.py"], environment)
    assert os.stat(folder).st_mode & 0o077 == 0
    assert environment["SPARK_SUBMIT_OPTS"].endswith(f"{folder} -Dmine=1")
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("arguments", "path", "text"),
    [
        (["--deploy-mode", "cluster"], "x", ""),
        (["--conf", "spark.eventLog.enabled=false"], "x", ""),
        (["--properties-file", "x"], "x", "spark.eventLog.dir hdfs:///logs"),
        ([], "home/conf/spark-defaults.conf", "spark.submit.deployMode cluster"),
        ([], "settings.py", 'builder.config("spark.eventLog.dir", place)'),
        (["go.sh"], "go.sh", 'spark-submit --deploy-mode "$MODE" app.jar'),
    ],
)
def test_nothing_is_added_where_it_could_mix_with_the_users_own(
    tmp_path, environment, arguments, path, text
):
    (tmp_path / path).write_text(text)
    before = dict(environment)
    assert prepare_event_log(["spark-submit", *arguments, "job.py"], environment) is None
    assert environment == before


def test_nothing_is_added_where_there_is_no_spark():
    environment = {"PATH": "/nowhere"}
    assert prepare_event_log(["train"], environment) is None
    assert environment == {"PATH": "/nowhere"}
