"""Tables as spreadsheets save them, and as people type them."""

import random

import pytest

from mlprobe.errors import MlprobeError
from mlprobe.importers.quantities import figure_in, money_unit, time_unit, typed
from mlprobe.importers.sheets import Machine, read_machines, read_timings

PLAIN = "workers,fraction,seconds\n1,0.125,1234.5\n2,0.25,90\n"
RUNS = [(1, 0.125, 1234.5), (2, 0.25, 90)]


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved


def runs_in(path):
    return [pytest.approx((t.workers, t.fraction, t.wall_s)) for t in read_timings(path)]


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        "Durée des essais;;\n;;\nWORKERS;Fraction;Seconds\n1;0,125;1.234,5\n;;\n2;0,25;90\n".encode(
            "cp1252"
        ),
        'workers,fraction,seconds\n1,"0,125","1234,5"\n2,"0,25",90\n',
        'sep=,\n,Note,Time (s),Data %,Nodes\n,a,"1,234.5",12.5,1\n,,90,25,2\n,Total,1324.5,,\n',
        "#Cores,Input Fraction, Time (s)\n1,12.5%,0:20:34.5\n# a comment\n2.0,25 %,1.5 min\n",
        "|workers|fraction|time_min|\n|---|---|---|\n| 1 | 1.25E-01 | 20.575 |\n| 2 | .25 | 1.5 |",
        "workers;fraction;seconds\n１;0,125;1\u00a0234,5\n2;0,25;90\n",
        "workers  fraction  seconds\n1        0.125     1234.5\n2        0.25      90\n",
        "workers,fraction,time\n-,%,[min]\n1,12.5,20.575\n2,25,1.5\n",
        "workers,fraction,seconds\n1,1/8,1234.5\nworkers,fraction,seconds\n2,1/4,90\n",
    ],
)
def test_every_spelling_gives_the_same_runs(saved, content):
    assert runs_in(saved(content)) == RUNS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (PLAIN.encode("utf-16")[:-1], "is damaged"),
        (b"PK\x03\x04rest", "is a workbook"),
        ("workers,fraction,seconds\n", "no rows"),
        ("workers,seconds\n1,2\n", "no column for fraction"),
        ("1,0.5,20\n2,0.5,11\n", "needs a header"),
        ("workers,fraction,seconds,Seconds\n1,1,2,3\n", "two columns for seconds"),
        ("workers,fraction,seconds\n1,0,5,12,5\n", "line 2: it has more cells"),
        ("workers;fraction;seconds\n1;1;1,234\n", "could be 1.234 or 1234"),
        ("workers,fraction,seconds\n1,1,#DIV/0!\n", "line 2, under “seconds”: “#DIV/0!” is not"),
        ("workers,fraction,seconds\n1,1,\n", "the cell is empty"),
        ("workers,fraction,seconds\n1,1,nan\n", "is not a number"),
        ("workers,fraction,seconds\n1,1,1e999\n", "at most"),
        ("workers,fraction,seconds\n1,1,12:30\n", "0:01:30"),
        ("workers,fraction,seconds\n1,1,-3\n", "must be above 0"),
        ("workers,fraction,seconds\n1.5,1,3\n", "whole number"),
        ("workers,fraction,seconds\n1,25,3\n", "put % in the header"),
        ("workers,fraction,time\n1,1,3 min\n2,1,100\n", "has no unit"),
        ("workers,fraction,time (fortnights)\n1,1,3\n", "unknown unit “fortnights”"),
        pytest.param(PLAIN + "1,1,1\n" * 1000, "too many rows", id="rows"),
        pytest.param(PLAIN + " " * 2**20, "too large", id="bytes"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused_with_its_cause(saved, content, cause):
    with pytest.raises(MlprobeError, match=cause):
        read_timings(saved(content))


def test_machine_types_are_read_in_their_units(saved):
    table = (
        "Instance type;vCPUs;Network bandwidth;Price per hour\n"
        "small;2;500 Mbit/s;0,10 €\nlarge;16;1,25 GB/s;EUR 730/month\n"
    )
    assert read_machines(saved(table)) == (
        [Machine("small", 2, 5e8, 0.1), Machine("large", 16, 1e10, 1.0)],
        "€",
    )


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,2,1,$1\nb,2,1,€1", "mixes"),
        ("a,2,1,1\nA,4,1,2", "listed twice"),
        ("a,2,Up to 10 Gigabit,1", "unknown unit"),
        ("a,2,1 Gbps,1\nb,2,10,1", "has no unit"),
        ("a,2,1,0", "must be above 0"),
    ],
)
def test_doubtful_machine_types_are_refused(saved, rows, cause):
    with pytest.raises(MlprobeError, match=cause):
        read_machines(saved(f"machine,cores,link,price\n{rows}\n"))


def test_a_number_in_any_convention_has_its_value_among_its_readings():
    chance = random.Random(0)
    for _ in range(2000):
        value = round(10 ** chance.uniform(-2, 8), decimals := chance.randrange(5))
        mark = chance.choice(".,")
        between = chance.choice(["", " ", "'", ",."[mark == ","]])
        text = f"{value:,.{decimals}f}".translate({ord(","): between, ord("."): mark})
        assert figure_in(text).readings[mark] == value, text


def test_a_damaged_table_is_read_or_refused_but_never_crashes(saved):
    chance, outcomes = random.Random(0), set()
    for _ in range(200):
        content = bytearray(PLAIN.encode())
        for _ in range(chance.randint(1, 3)):
            content[chance.randrange(len(content))] = chance.choice(b'\0\xff\n\r,;."-e%:/ 09')
        try:
            outcomes.add(all(t.wall_s > 0 for t in read_timings(saved(bytes(content)))))
        except MlprobeError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_an_option_takes_a_unit_but_no_ambiguous_comma():
    assert [typed(text, time_unit).scale for text in ("90", "1,5h", "0:02:00")] == [90, 5400, 120]
    assert typed("$1,500.50", money_unit) == (1500.5, "$")
    assert [typed(text, money_unit) for text in ("1,500", "5/h", "lots")] == [None] * 3
