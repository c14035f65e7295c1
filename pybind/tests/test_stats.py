"""Live figures, and logs."""

import copy
import json
import logging
import multiprocessing
import pickle
import random
import subprocess
import threading
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families
from torch.utils.data import DataLoader

from mds_streaming import MDSWriter, StreamingDataset
from support import ALL, batch_ids, ids, start_light, wait_until, write_numbers
from test_node import READ_ALL
from workloads import forget_pages, linked_shards

#: A sample has a size, an id and 13 characters.
SAMPLE_BYTES = 4 + 8 + 13


def longest_wait(stats):
    return max((it for it in stats if it.startswith("wait_") and it.count("_") > 1), key=stats.get)


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_figures_are_summed_over_workers(open_served, served, context):
    write_numbers(served.root)
    dataset = open_served(batch_size=5)
    loader = DataLoader(
        dataset, 5, num_workers=2 if context else 0, multiprocessing_context=context
    )
    before = dataset.stats()
    assert not any(before.values())
    assert sorted(batch_ids(loader)) == ALL and dataset[3]["id"] == 3

    stats, shards = dataset.stats(), len(served.shard_gets())
    assert list(json.loads(json.dumps(stats, allow_nan=False))) == list(before)
    assert (stats["samples"], stats["sample_bytes"]) == (101, 101 * SAMPLE_BYTES)
    assert stats["requests"] == stats["fetches"] == shards
    assert stats["fetched_bytes"] == served.shard_bytes()
    assert stats["cache_hits"] + stats["cache_misses"] >= shards and stats["cache_hits"]
    assert stats["bytes_per_second"] == pytest.approx(stats["samples_per_second"] * SAMPLE_BYTES)
    assert stats["samples_per_second"] > 0 == stats["retries"] == stats["repeated_fetches"]


def test_a_sample_counts_once_however_it_is_read(numbers):
    class Own(StreamingDataset):
        def __getitem__(self, at):
            return super().__getitem__(at)

    own, plain = (it(local=numbers, batch_size=10) for it in [Own, StreamingDataset])
    for count, _ in enumerate(own, 1):
        assert own.stats()["samples"] == count
    assert len(list(plain.batches())) == 10 and plain.stats()["samples"] == 100


def test_other_ranks_and_copies_count_for_themselves(numbers):
    dataset = StreamingDataset(local=numbers, batch_size=1)

    def rank():
        assert len(list(DataLoader(dataset, num_workers=1))) == 100 == dataset.stats()["samples"]

    assert dataset[0]
    other = multiprocessing.get_context("fork").Process(target=rank)
    other.start()
    other.join()
    assert other.exitcode == 0
    for duplicate in [copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset))]:
        assert ids(duplicate) == ALL and duplicate.stats()["samples"] == 100
    assert dataset.stats()["samples"] == 1


def test_a_slow_remote_is_blamed(open_served, served):
    write_numbers(served.root)
    served.delay = 0.2
    served.fault = lambda asked: asked.name == "shard.00001.mds" and not asked.earlier and 503
    dataset = open_served(batch_size=10)
    assert len(list(dataset.batches())) == 10
    stats = dataset.stats()
    assert longest_wait(stats) == "wait_download_seconds"
    assert stats["wait_seconds"] >= stats["wait_download_seconds"] > 0.15
    assert stats["batch_wait_seconds"] > 0.15
    assert (stats["requests"], stats["retries"]) == (served.shard_gets().total(), 1)
    assert 0.18 < stats["latency_p50_seconds"] <= stats["latency_p99_seconds"]


def test_slow_decompression_is_blamed(tmp_path):
    with MDSWriter(out=tmp_path, columns={"noise": "bytes"}, compression="bz2") as writer:
        writer.write({"noise": random.Random(0).randbytes(8 << 20)})
    dataset = StreamingDataset(local=tmp_path, batch_size=1)
    assert len(list(dataset)) == 1
    assert longest_wait(dataset.stats()) == "wait_decompress_seconds"


def test_another_ranks_fetch_is_blamed(open_served, served, cache):
    write_numbers(served.root)
    other, dataset, served.delay = open_served(), open_served(), 1
    threading.Thread(target=other.prepare_shard, args=[0]).start()
    wait_until(served.shard_gets)
    assert dataset[0] and longest_wait(dataset.stats()) == "wait_other_rank_seconds"


def test_a_long_shuffle_is_blamed(tmp_path):
    shards = linked_shards(tmp_path, 5_000_000)
    dataset = StreamingDataset(local=shards, batch_size=1, shuffle=True, shuffle_algo="naive")
    assert next(iter(dataset)) and longest_wait(dataset.stats()) == "wait_order_seconds"


def test_another_nodes_fetch_into_the_shared_cache_is_blamed(open_served, served, tmp_path):
    write_numbers(served.root, 10, hashes=["xxh64"])
    shared = str(tmp_path / "shared")
    dataset, served.delay = open_served(shared_cache=shared), 1
    other = json.dumps({"shared_cache": shared})
    start_light(READ_ALL, served.url, tmp_path / "other", other)
    wait_until(served.shard_gets)
    assert dataset[0] and longest_wait(dataset.stats()) == "wait_shared_cache_seconds"


def test_evictions_and_repeated_fetches_are_counted(open_served, served, cache):
    write_numbers(served.root, 1000, size_limit=3100)
    dataset = open_served(cache_limit="20kb")
    assert ids(dataset) == ids(dataset)
    stats, gets = dataset.stats(), served.shard_gets()
    assert stats["repeated_fetches"] == gets.total() - len(gets) > 0
    assert stats["evictions"] == gets.total() - len(list(cache.glob("shard*")))


def test_the_queue_forgets_a_killed_workers_fetches(open_served, served):
    write_numbers(served.root)
    dataset = open_served(parallel_fetches=2)
    served.fault = lambda _: "stall"
    workers = iter(DataLoader(dataset, num_workers=1))
    wait_until(lambda: dataset.stats()["fetch_queue_depth"] in (2, 3))
    workers._shutdown_workers()
    wait_until(lambda: not workers._workers[0].is_alive())
    assert dataset.stats()["fetch_queue_depth"] == 0


def test_prometheus_reads_the_same_figures(numbers):
    dataset, odd = StreamingDataset(local=numbers, batch_size=1), 'a"} 1\nmds_fake{b="\\'
    assert ids(dataset) == ALL
    families = list(text_string_to_metric_families(dataset.prometheus(rank=3, data=odd)))
    assert [it.name for it in families] == [f"mds_{name}" for name in dataset.stats()]
    assert all(it.samples[0].labels == {"rank": "3", "data": odd} for it in families)
    assert (families[0].type, families[0].samples[0].value) == ("counter", 100)
    assert "\nmds_samples_total 100\n" in dataset.prometheus()
    with pytest.raises(ValueError, match="can't name a label"):
        dataset.prometheus(**{"a b": 1})


@pytest.mark.parametrize("level", [logging.DEBUG, logging.WARNING])
def test_rusts_logs_follow_the_loggers_level(open_served, served, caplog, level):
    write_numbers(served.root)
    with caplog.at_level(level, "streaming"):
        assert open_served()[0]
    told = [(it.name, it.levelno, it.message) for it in caplog.records]
    fetched = ("streaming.mds", logging.DEBUG, f"fetched {served.url}/shard.00000.mds")
    assert told == [fetched] * (level == logging.DEBUG)


@pytest.mark.parametrize("options", [{}, {"columns": ["id"]}, {"subset": [0, 300, 600]}], ids=str)
def test_shards_are_read_ahead_where_most_of_them_is_wanted(tmp_path, options):
    with MDSWriter(out=tmp_path, columns={"id": "int", "x": "bytes"}, size_limit="32mb") as writer:
        for number in range(700):
            writer.write({"id": number, "x": bytes(100_000)})
    shards = sorted(tmp_path.glob("shard*"))

    def resident():
        told = subprocess.check_output(["fincore", "-bno", "RES", *shards]).split()
        return [int(it) >= path.stat().st_size for it, path in zip(told, shards, strict=True)]

    forget_pages(tmp_path)
    if any(resident()):
        pytest.skip("this file system is in memory")
    samples = iter(StreamingDataset(local=tmp_path, batch_size=1, **options))
    assert next(samples)["id"] == 0
    if options:
        time.sleep(0.5)
        assert not any(resident())
    else:
        wait_until(lambda: all(resident()))
