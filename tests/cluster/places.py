"""Private networks for launchers and daemons, which would otherwise listen on every interface."""

import os
import subprocess
import sys
from pathlib import Path

from mlprobe.lab.launch import program, why_unavailable
from tests.harness import require

JOBS = Path(__file__).with_name("jobs")
ENVIRONMENT = {
    "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


def in_private_network(folder, *command):
    """Run in `folder`, as an ordinary user. Whatever the command leaves running ends with it."""
    require(not why_unavailable(), "user namespaces")
    # Name lookups fail on a machine that has no address but loopback's.
    setup = (
        '"$0" link set lo up && "$0" link add spare up type bridge'
        ' && "$0" addr add 10.77.9.1/24 dev spare && hostname localhost && "$@"'
    )
    done = subprocess.run(
        [
            *("unshare", "-rnupf", "--mount-proc", "--kill-child", "sh", "-c", setup),
            *(program("ip"), "bash", JOBS / "as_user.sh", *map(str, command)),
        ],
        cwd=folder,
        env=os.environ | ENVIRONMENT | {"SCRATCH": str(folder), "TMPDIR": str(folder)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done


def with_sshd(folder):
    """Keys and settings for jobs/sshd_node.sh. Returns the value for `--ssh`."""
    require(os.path.exists("/usr/sbin/sshd"), "openssh-server")
    key = folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (folder / "sshd_config").write_text(
        f"Port 2222\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n"
    )
    (folder / "ssh_config").write_text(
        f"Port 2222\nIdentityFile {key}\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n"
        "BatchMode yes\nLogLevel ERROR\n"
    )
    return f"ssh -F {folder / 'ssh_config'}"


def ranks(summary):
    return sorted(p["rank"] for p in summary["processes"] if p["role"] == "worker")
