"""Capture files: other projects' with their published figures, and some that scapy writes."""

import gzip
import json
import random
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers import inet, inet6, l2, ppp, vxlan
from scapy.utils import PcapNgWriter

import mlprobe as api
from mlprobe.analyzers.tables.traffic import flow_timeline
from mlprobe.errors import MlprobeError
from mlprobe.importers.packets.capture import read_captures
from mlprobe.importers.packets.headers import ACK, FIN, SYN
from mlprobe.importers.packets.history import MOST_BINS
from mlprobe.importers.packets.tally import Tally
from tests.harness import mlprobe

PUBLIC = Path(__file__).parents[3] / "shared/public-data/pcap"
public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs ../shared/public-data")
quick = settings(derandomize=True, deadline=None, max_examples=100)

NEAR, FAR = "10.0.0.1", "10.0.0.2"
ETHER = l2.Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
OUTER = inet.IP(src="10.9.9.1", dst="10.9.9.2")


def pcap(frames, link=1, order="<", snap=65535, step_s=0.01):
    """The bytes of a pcap file."""
    parts = [struct.pack(f"{order}IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, snap, link)]
    for number, frame in enumerate(map(bytes, frames)):
        stamp = divmod(1_700_000_000 * 10**6 + round(number * step_s * 1e6), 10**6)
        parts += [struct.pack(f"{order}IIII", *stamp, len(frame[:snap]), len(frame)), frame[:snap]]
    return b"".join(parts)


def conversation(ip=inet.IP, near=NEAR, far=FAR, start=2**32 - 1500):
    """3,000 bytes out, of which 1,000 twice, and 10 back. The sequence number wraps."""
    out, back = ip(src=near, dst=far), ip(src=far, dst=near)

    def sent(flags, at, size=0):
        tcp = inet.TCP(sport=5000, dport=40000, flags=flags, seq=(start + at) % 2**32, ack=8)
        return out / tcp / bytes(size)

    def answered(flags, at, size=0):
        return back / inet.TCP(sport=40000, dport=5000, flags=flags, seq=at) / bytes(size)

    data = [sent("A", 1 + 1000 * n, 1000) for n in (0, 1, 1, 2)]
    return [sent("S", 0), answered("SA", 7), *data, answered("PA", 8, 10), sent("FA", 3001)]


def load(tmp_path, content):
    (path := tmp_path / "capture").write_bytes(content)
    return api.load(path)


def figures(profile):
    keys = ("local", "remote", "sent_bytes", "received_bytes")
    return [tuple(flow[key] for key in keys) for flow in profile.summary["flows"]]


CONVERSATION = [(f"{NEAR}:5000", f"{FAR}:40000", 3000, 10)]


@public
@pytest.mark.parametrize(
    ("name", "flow"),
    [
        ("get.pcap", ("141.142.228.5:59856", "192.150.187.43:80", 136, 5007)),
        ("retransmit-fast009.pcap", ("10.0.88.85:50368", "192.168.0.27:80", 474, 23783)),
        ("django-cloud.pcapng", ("192.168.1.4:50044", "18.234.186.95:10625", 18106, 928)),
        ("bigtcp-ipv4.pcap", ("10.25.132.13:35871", "10.25.132.11:36425", 80000, 0)),
        ("gso-ipv4-vxlan-ipv4.pcap", ("192.168.1.2:37099", "192.168.1.1:41547", 6990, 0)),
    ],
)
def test_a_public_capture_gives_its_published_bytes(name, flow):
    assert figures(api.load(PUBLIC / name)) == [flow]


@public
def test_each_public_ipv6_flow_is_listed_from_the_side_that_opened_it():
    found = figures(api.load(PUBLIC / "ipv6.pcap"))
    assert {int(local.rpartition("]:")[2]): (out, back) for local, _, out, back in found} == {
        49185: (310, 3448),
        49186: (0, 342),
        49187: (0, 43),
        49188: (0, 77),
        55785: (77, 0),
        55647: (342, 0),
    }


@public
def test_the_public_handshake_has_its_published_time_and_no_payload():
    profile = api.load(PUBLIC / "tcp-handshake-nano.pcap")
    assert profile.summary["started_at"] == "2014-12-09T17:16:09.924Z"
    assert (profile.summary["packets"]["count"], figures(profile)[0][2:]) == (3, (0, 0))


@pytest.mark.parametrize(
    ("link", "wrap"),
    [
        (1, lambda ip: ETHER / ip),
        (1, lambda ip: bytes(ETHER / ip).ljust(64, b"\0")),
        (1, lambda ip: ETHER / l2.Dot1AD() / l2.Dot1Q() / ip),
        (1, lambda ip: ETHER / OUTER / inet.UDP() / vxlan.VXLAN(flags=8) / ETHER / ip),
        (1, lambda ip: ETHER / OUTER / l2.GRE(key_present=1) / ip),
        (1, lambda ip: ETHER / OUTER / ip),
        (113, lambda ip: l2.CookedLinux() / ip),
        (276, lambda ip: l2.CookedLinuxV2() / ip),
        (0, lambda ip: b"\2\0\0\0" + bytes(ip)),
        (101, lambda ip: ip),
        (258, lambda ip: struct.pack("<III", 108, 1, 1).ljust(108, b"\0") + bytes(ETHER / ip)),
        (9, lambda ip: ppp.PPP(proto=0x21) / ip),
    ],
)
def test_links_tags_and_tunnels_hold_the_same_flow_even_if_cut(tmp_path, link, wrap):
    content = pcap(map(wrap, conversation()), link, snap=180)
    assert figures(load(tmp_path, content)) == CONVERSATION


def test_byte_order_compression_pcapng_and_rotation_change_nothing(tmp_path):
    frames = [ETHER / packet for packet in conversation()]
    assert figures(load(tmp_path, gzip.compress(pcap(frames, order=">")))) == CONVERSATION
    with PcapNgWriter(str(tmp_path / "next")) as writer:
        for frame in frames:
            writer.write(frame)
    assert figures(api.load(tmp_path / "next")) == CONVERSATION
    for name, part in (("a", frames[:4]), ("b", frames[4:])):
        (tmp_path / name).write_bytes(pcap(part, step_s=0))
    assert figures(api.load(tmp_path / "a", tmp_path / "b")) == CONVERSATION


def test_a_packet_that_crosses_two_interfaces_counts_once(tmp_path):
    datagram = inet6.IPv6(src="fd00::1", dst="fd00::2") / inet.UDP(sport=1, dport=2) / bytes(70)
    packets = [*conversation(), datagram, datagram]
    frames = [l2.CookedLinuxV2(ifindex=n) / packet for packet in packets for n in (2, 3)]
    profile = load(tmp_path, pcap(frames, 276))
    assert figures(profile) == [*CONVERSATION, ("[fd00::1]:1", "[fd00::2]:2", 140, 0)]
    assert profile.tables["flows"].retransmits[0] == 1


def test_ports_that_are_used_again_are_another_flow(tmp_path):
    frames = [ETHER / packet for start in (7, 10**9) for packet in conversation(start=start)]
    assert figures(load(tmp_path, pcap(frames))) == CONVERSATION * 2


@quick
@given(st.integers(0, 2**32 - 1), st.lists(st.integers(1, 9000), min_size=1), st.randoms())
def test_a_stream_has_its_length_however_it_is_lost_repeated_or_reordered(first, lengths, chance):
    route, at, segments = bytes(range(12)), first + 1, []
    for size in lengths:
        segments += [(route, size, at % 2**32, 1, ACK)] * chance.choice([0, 1, 1, 2])
        at += size
    chance.shuffle(segments)
    tally = Tally()
    for header in [(route, 0, first, 0, SYN), *segments, (route, 0, at % 2**32, 1, FIN | ACK)]:
        tally.add(0, 0, header)
    assert [flow.opener.sent_bytes for flow in tally.flows] == [sum(lengths)]


@pytest.mark.parametrize("step_s", [0, 0.0004, 0.7, 86400])
def test_the_timeline_keeps_the_bytes_in_a_bounded_number_of_bins(tmp_path, step_s):
    silence = [bytes(ETHER / l2.ARP(hwsrc=ETHER.src, psrc=NEAR))] * 300
    talk = [bytes(ETHER / OUTER / inet.UDP(sport=n, dport=99) / bytes(n)) for n in range(1, 21)]
    tables = load(tmp_path, pcap([*silence, *talk * 40, *silence], step_s=step_s)).tables
    chart = flow_timeline(tables)
    total = chart["usage"][0]["total_bytes_per_s"]
    assert len(total) <= MOST_BINS + 1
    assert tables["traffic"].sent_bytes.sum() == 40 * 210
    in_lanes = sum(
        sum(lane["directions"][0]) / 100 * lane["peak_bytes_per_s"] for lane in chart["lanes"]
    )
    assert in_lanes * chart["step_s"] == pytest.approx(40 * 210, rel=1e-3)
    assert chart["lanes"][-1]["name"] == "5 smaller flows"
    assert tables["traffic"].start_s.min() == pytest.approx(300 * step_s, abs=chart["step_s"])


def test_a_damaged_capture_is_read_or_refused_and_never_crashes(tmp_path):
    frames = [ETHER / packet for packet in conversation()]
    with PcapNgWriter(str(tmp_path / "next")) as writer:
        for frame in frames[:2] + frames[-2:]:
            writer.write(frame)
    chance, read = random.Random(0), 0
    for whole in (pcap(frames, snap=60), (tmp_path / "next").read_bytes()):
        for trial in range(400):
            content = bytearray(whole[: chance.randint(24, 2 * len(whole))])
            for _ in range(chance.randint(0, 6)):
                content[chance.randrange(4, len(content))] = chance.randrange(256)
            (path := tmp_path / "damaged").write_bytes(content)
            try:
                read_captures([path]) if trial % 20 else json.dumps(api.load(path).summary)
                read += 1
            except MlprobeError as error:
                assert str(path) in str(error)
    assert read > 400


def test_a_capture_that_was_cut_short_says_so(tmp_path):
    profile = load(tmp_path, pcap(ETHER / packet for packet in conversation())[:-5])
    assert (profile.summary["complete"], figures(profile)) == (False, CONVERSATION)
    assert "cut short" in profile.notes[0]


def test_what_cannot_be_read_is_refused_with_the_cause(tmp_path):
    for content, cause in ((pcap([])[:10], "within its header"), (pcap([b"x"], 189), "link type")):
        with pytest.raises(MlprobeError, match=cause):
            load(tmp_path, content)
    with pytest.raises(MlprobeError, match="cannot be merged"):
        api.load(tmp_path / "capture", tmp_path)
    assert "No TCP or UDP" in load(tmp_path, pcap([])).summary["verdict"]["headline"]


def test_the_report_of_a_capture_claims_no_activity(tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap(ETHER / packet for packet in conversation()))
    done = mlprobe("report", "a.pcap", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "3.0 kB in 1 flow" in done.stdout
    summary = json.loads((tmp_path / "reports/a.pcap/summary.json").read_text())
    assert summary["verdict"]["bottleneck"] == "unknown"
    assert summary["activities"]["unknown"] == summary["resources"]["unknown"] == 1
