import subprocess
import sys

import pytest

from tests.targets.jobs import need

# Importing the command first shows that nothing in the launcher has started a thread.
ENTER = """
import os, socket
import mlprobe.commands.train, mlprobe.targets.tensorflow.plan
from mlprobe.targets.launch import private_network

before = os.readlink("/proc/self/ns/net")
entered = private_network.enter()
if entered:
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
print(entered, os.readlink("/proc/self/ns/net") != before, os.geteuid())
"""
ORDINARY_USER = ["unshare", "--map-user=1000", "--map-group=1000"]
# The limit belongs to the new user namespace, so the machine's own setting is untouched.
FORBID = 'echo 0 > /proc/sys/user/max_net_namespaces && exec "$@"'


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        (ORDINARY_USER, "True True 1000"),
        (["unshare", "-Ur", "sh", "-c", FORBID, "-"], "False False 0"),
    ],
    ids=["allowed", "forbidden"],
)
def test_the_network_is_private_where_namespaces_are_allowed(prefix, expected):
    allowed = subprocess.run(["unshare", "-Urn", "true"], capture_output=True).returncode == 0
    need(allowed, "user namespaces")
    output = subprocess.check_output([*prefix, sys.executable, "-c", ENTER], text=True)
    assert output.strip() == expected
