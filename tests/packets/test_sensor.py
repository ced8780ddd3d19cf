"""`--packets`, and dumpcap beside it, on real traffic in private network namespaces."""

import json
import shlex
import subprocess

import pytest

import mlprobe as api
from mlprobe.lab.launch import why_unavailable
from mlprobe.recording.chunks import ChunkFile
from tests.harness import MLPROBE, job, mlprobe, require, require_program, summary_in
from tests.jobs import messages


@pytest.fixture(autouse=True)
def _namespaces():
    require(not why_unavailable(), "user namespaces")


def privately(script):
    """Run a shell script on a loopback of its own."""
    command = ["unshare", "-Urn", "sh", "-ec", f"PATH=$PATH:/usr/sbin; ip link set lo up; {script}"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)


def recorded(folder, *arguments):
    run = [*MLPROBE, "run", "--packets", "-o", str(folder), "--"]
    return shlex.join([*run, *job("messages.py", *arguments)])


def sensor(summary):
    return next(row for row in summary["sensors"] if row["name"] == "packets")


def sizes(summary, protocol):
    rows = [row for row in summary["packets"]["messages"] if row["protocol"] == protocol]
    return {row["up_to_bytes"]: (row["count"], row["bytes"]) for row in rows}


def flows(summary, protocol):
    return [flow for flow in summary["flows"] if flow["protocol"] == protocol]


@pytest.mark.parametrize("host", ["10.77.0.1", "fd77::1"])
def test_the_sensor_dumpcap_and_the_socket_counters_agree_on_a_lab_job(tmp_path, host):
    require_program("dumpcap")
    capture, log = tmp_path / "node1.pcapng", tmp_path / "log"
    script = f"""
        [ $RANK = 0 ] && exec "$@"
        dumpcap -q -i any -s 128 -B 16 -w {capture} 2>{log} &
        until grep -qs File: {log}; do kill -0 $! || exit 9; sleep 0.1; done
        "$@"; sleep 1; kill $!; wait
    """
    command = ["sh", "-c", script, "sh", *job("messages.py", "pair", host)]
    options = ["--packets", "--budget", 20, "--bandwidth", "200mbit", "-o", tmp_path]
    done = mlprobe("lab", *options, "--", *command)
    assert done.returncode == 0, done.stderr + log.read_text()
    run, captured = summary_in(tmp_path), api.load(capture).summary

    def moved(summary, protocol):
        [flow] = [
            flow
            for flow in flows(summary, protocol)
            if flow["remote"].endswith((":29500", ":29501")) and flow["sent_bytes"]
        ]
        return flow["sent_bytes"], flow["received_bytes"]

    rounds, datagram_bytes = messages.ROUNDS, messages.ROUNDS * sum(messages.DATAGRAM_BYTES)
    stream_bytes = (rounds * messages.REQUEST_BYTES, rounds * messages.REPLY_BYTES)
    for summary in (run, captured):
        assert moved(summary, "tcp") == stream_bytes
        assert moved(summary, "udp") == (datagram_bytes, 0)
        assert sizes(summary, "udp") == {
            1000: (rounds, rounds * 600),
            10**4: (rounds, rounds * 5000),
        }
        streams = sizes(summary, "tcp")
        assert streams[100] == (rounds, stream_bytes[1])
        # A sender that loses its core in mid-message looks as if it had paused.
        assert streams[10**6][1] > 0
    assert (run["packets"]["dropped"], sensor(run)["state"]) == (0, "ok")

    tables = api.load(tmp_path).tables
    assert tables["flows"].query("protocol == 'udp'").first_end.tolist() == [True, False]
    sent = sum(flow["sent_bytes"] for flow in run["flows"])
    assert tables["usage"].sent_bytes.sum() == pytest.approx(sent)
    assert "UDP 1 kB to 10 kB" in " ".join(
        (tmp_path / "report.html").read_text().replace("</span>", "").split()
    )
    for path in tmp_path.glob("*.mlprobe"):
        assert "our payload" not in str(list(ChunkFile(path).chunks()))


def test_only_the_jobs_own_traffic_is_recorded_from_its_first_datagram(tmp_path):
    stranger = shlex.join(job("messages.py", "flood", 7000, 60, 0.001))
    done = privately(f"{stranger} & {recorded(tmp_path, 'flood', 7001, 4, 0.01)}; kill $!")
    summary, sent = summary_in(tmp_path), json.loads(done.stdout)
    [flow] = flows(summary, "udp")
    assert (flow["local"], flow["pid"]) == ("127.0.0.1:7001", summary["processes"][0]["pid"])
    assert flow["sent_bytes"] == flow["received_bytes"] == sent["udp_bytes"]
    assert sizes(summary, "udp") == {1000: (sent["rounds"], sent["udp_bytes"])}
    assert sum(moved for _, moved in sizes(summary, "tcp").values()) == 200 * sent["rounds"]
    assert any("UDP carried" in doubt for doubt in summary["verdict"]["doubts"])


def test_a_flood_is_sampled_within_the_budget_and_the_summary_says_so(tmp_path):
    done = privately(recorded(tmp_path, "flood", 7001, 6))
    summary, sent = summary_in(tmp_path), json.loads(done.stdout)
    assert sensor(summary)["state"] == "partial"
    assert "estimates" in sensor(summary)["reason"]
    packets = summary["packets"]
    assert packets["count"] < 2 * sent["rounds"]
    assert ("dropped" in sensor(summary)["reason"]) == (packets["dropped"] > 0)
    [flow] = flows(summary, "udp")
    lost_bytes = packets["dropped"] * 1000
    # The flood's pace varies with the machine's load. Unscaled, the sample is far below this.
    assert 0.5 * sent["udp_bytes"] - lost_bytes < flow["sent_bytes"] < 2 * sent["udp_bytes"]


def test_without_permission_the_job_runs_and_the_fix_is_named(tmp_path):
    # A second user namespace has no rights over the first one's network.
    done = privately("unshare -Ur " + recorded(tmp_path, "flood", 7001, 1, 0.01))
    summary = summary_in(tmp_path)
    assert json.loads(done.stdout)["rounds"] > 0
    assert (sensor(summary)["state"], summary["packets"]) == ("off", None)
    assert "CAP_NET_RAW" in sensor(summary)["reason"]
    assert "mlprobe: no packets: the kernel refused" in done.stderr
    assert flows(summary, "tcp")


def test_the_kernel_hands_over_headers_and_no_payload():
    code = """
import socket, time
from mlprobe.agents.sensors.network.packet_filter import Choice
from mlprobe.agents.sensors.network.packet_ring import Ring, open_channel
ring, udp = Ring(open_channel()), socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("127.0.0.1", 1))
ring.choose(Choice(refused_ports=frozenset(bytes([0, 1, 0, n]) for n in range(100, 164))))
for port in (2, 100, 163, 4789):
    udp.sendto(b"x" * 500, ("127.0.0.1", port))
time.sleep(0.3)
print([(size, len(data), data[23]) for _, _, size, data in ring.packets()], ring.new_drops())
for _ in range(50_000):
    udp.sendto(b"x", ("127.0.0.1", 2))
time.sleep(0.3)
dropped = ring.new_drops()
print(dropped > 0, dropped + len(list(ring.packets())))
"""
    done = privately(shlex.join([MLPROBE[0], "-c", code]))
    assert done.stdout.splitlines() == ["[(528, 28, 2)] 0", "True 50000"]
