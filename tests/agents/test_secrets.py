import pytest

from mlprobe.agents.secrets import mask_command, mask_source


@pytest.mark.parametrize(
    "command",
    [
        ["--token", "hunter2"],
        ["--hub_token=hunter2 and more"],
        ["--PASSWORD", "hunter2"],
        ["env", "AWS_SECRET_ACCESS_KEY=hunter2"],
        ["--conf", "spark.hadoop.fs.s3a.secret.key=hunter2"],
        ["--conf", "spark.executorEnv.ANYTHING=a b hunter2"],
        ["sh", "-c", "spark-submit --conf spark.jdbc.url=hunter2 a.py"],
        ["-Djavax.net.ssl.keyStorePassword=hunter2"],
        ["postgres://me:hunter2@db/x"],
        ["https://store/x?sv=1&sig=hunter2"],
        ["-H", "Authorization: Bearer hunter2"],
        ["sh", "-c", "WANDB_API_KEY=hunter2 train --api-key 'hunter2' --lr 1"],
        ['{"apiKey": "hunter2"}'],
        ["hf_hunter2aaaaaaaaaaaaaaaaaaaaaa"],
    ],
)
def test_credentials_are_masked(command):
    masked = " ".join(mask_command(command))
    assert "hunter2" not in masked
    assert "***" in masked


def test_ordinary_arguments_are_kept():
    command = ["train.py", "--tokenizer", "gpt2", "--max-tokens=512", "--pad_token_id", "0", "a:1"]
    command += ["spark.master=local[2]", "spark.executor.memory=2g"]
    assert mask_command(command) == command


def test_source_lines_lose_their_literals_only():
    assert mask_source('login(token="hunter2")') == "login(token=***)"
    assert mask_source('c.set("spark.a.b", "hunter2")') == 'c.set("spark.a.b", ***)'
    assert mask_source("rows.sort(key=len)") == "rows.sort(key=len)"
