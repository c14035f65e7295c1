"""`mds doctor`, with bottlenecks planted."""

import json
import random

import pytest

from mds_streaming import MDSWriter
from support import write_numbers


def write_noise(out, **options):
    with MDSWriter(out=out, columns={"noise": "bytes"}, size_limit="2mb", **options) as writer:
        for number in range(60):
            writer.write({"noise": random.Random(number).randbytes(100_000)})


@pytest.fixture
def doctor(mds, tmp_path):
    def examine(dataset):
        (tmp_path / "temp").mkdir()
        before, line = set(tmp_path.rglob("*")), f"doctor {dataset} --local new/cache --seconds 4"
        report = json.loads(mds(f"{line} --json", TMPDIR=str(tmp_path / "temp")))
        assert set(tmp_path.rglob("*")) == before
        return report

    return examine


def test_a_slow_network_is_named(doctor, served):
    write_noise(served.root, compression="zstd")
    served.delay, served.rate = 0.03, 200_000
    report = doctor(served.url)
    assert report["slowest"] == "remote" and report["latency_seconds"] >= 0.03
    # The limit is on each connection, so more of them help.
    rates = [it["bytes_per_second"] for it in report["bandwidths"]]
    assert rates[0] < 200_000 < rates[-1] and "parallel_fetches=" in report["advice"][0]


def test_slow_decompression_is_named(doctor, served):
    write_noise(served.root, compression="bz2")
    report = doctor(served.url)
    assert report["slowest"] == "decompression" and "--compression zstd" in report["advice"][0]
    assert {"remote", "decompression", "disk write", "disk read"} <= set(report["stages"])


def test_a_folder_is_examined_too(mds, numbers):
    told = mds(f"doctor {numbers} --seconds 1")
    assert "gather" in told and "slowest: " in told and "decompression" not in told


@pytest.mark.parametrize(
    ("fault", "cause"), [("stall", "sent nothing"), (404, "404"), ("garble", "decompressed")]
)
def test_a_broken_remote_is_an_error(mds, served, fault, cause):
    write_numbers(served.root, compression="zstd")
    served.fault = lambda asked: asked.name != "index.json" and fault
    assert mds.run(f"doctor {served.url} --seconds 2") == 1
    assert cause in mds.told and "shard.00000" in mds.told
