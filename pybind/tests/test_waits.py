"""What others wait for when a process is stopped, slow, closed or forked."""

import json
import os
import signal
import threading

import pytest

from mds_streaming import StreamingDataset
from support import ALL, ids, our_threads, result_of, start_light, wait_until, write_numbers


def test_a_stopped_worker_holds_up_neither_a_state_nor_the_next_epoch(numbers):
    code = """
        import random, signal, time, types
        dataset = StreamingDataset(local=sys.argv[1], batch_size=4)
        if not (worker := os.fork()):
            info = types.SimpleNamespace(id=0, num_workers=1)
            sys.modules["torch.utils.data"] = types.SimpleNamespace(get_worker_info=lambda: info)
            while True:
                iter(dataset)
        dice, waits = random.Random(0), 0
        while waits < 2:
            time.sleep(dice.random() / 1000)
            os.kill(worker, signal.SIGSTOP)
            os.waitpid(worker, os.WUNTRACED)
            dataset.state_dict(0, False)
            began = time.monotonic()
            dataset.set_epoch(7)
            # Only then was the worker stopped in the middle of its turn.
            waits += time.monotonic() - began > 0.9
            assert dataset.next_epoch == 7
            os.kill(worker, signal.SIGCONT)
        os.kill(worker, signal.SIGKILL)
        print(os.waitpid(worker, 0)[1])
    """
    assert result_of(start_light(code, numbers)) == signal.SIGKILL


def test_a_stopped_fetcher_is_waited_for_once_however_many_shards_it_holds(served, cache):
    write_numbers(served.root)
    served.fault = lambda asked: asked.method == "GET" and "shard" in asked.name and "stall"
    code = """
        options = {"batch_size": 1, "predownload": 100, "parallel_fetches": 8}
        list(StreamingDataset(remote=sys.argv[1], local=sys.argv[2], **options))
    """
    fetcher = start_light(code, served.url, cache)
    wait_until(lambda: len(served.shard_gets()) == 8)
    fetcher.send_signal(signal.SIGSTOP)
    served.fault = lambda _: None
    dataset = StreamingDataset(remote=served.url, local=cache, download_timeout=2)
    assert dataset[0]["id"] == 0
    waited = dataset.stats()["wait_other_rank_seconds"]
    assert ids(dataset[:]) == ALL
    # One more wait would have been as long as the first.
    assert dataset.stats()["wait_other_rank_seconds"] - waited < 2


SLOW_HOOK = """
    import time, urllib.request
    from mds_streaming.storage import CloudDownloader

    class Slow(CloudDownloader):
        _client_identifier, clean_up = staticmethod(lambda: "slow"), lambda _: None

        def _download_file_impl(self, remote, local, timeout):
            body = urllib.request.urlopen(remote.replace("slow:", "http:"))
            with open(local, "wb", buffering=0) as file:
                while piece := body.read(100):
                    file.write(piece)
"""


@pytest.mark.parametrize("way", ["one node", "a hook", "a shared cache"])
def test_a_slow_fetch_that_makes_progress_is_made_once(served, tmp_path, way):
    write_numbers(served.root, 1000, size_limit=None, hashes=["xxh64"])
    served.rate = (served.root / "shard.00000.mds").stat().st_size / 4
    code = (
        SLOW_HOOK
        + """
    options = json.loads(sys.argv[1])
    print(StreamingDataset(**options, download_timeout=1.5)[0]["id"])
    """
    )
    readers = []
    for number in range(3):
        remote = served.url.replace("http:", "slow:") if way == "a hook" else served.url
        options = {"remote": remote, "local": str(tmp_path / "cache")}
        if way == "a shared cache":
            options |= {"local": str(tmp_path / f"node{number // 2}")}
            options |= {"shared_cache": str(tmp_path / "shared")}
        readers.append(start_light(code, json.dumps(options)))
    assert [result_of(reader) for reader in readers] == [0, 0, 0]
    assert served.shard_gets() == {"shard.00000.mds": 1}


@pytest.mark.parametrize("is_being_awaited", [False, True])
def test_closing_batches_ends_their_fetches(served, open_served, is_being_awaited):
    write_numbers(served.root)
    served.fault = lambda asked: asked.method == "GET" and "shard" in asked.name and "stall"
    dataset, before = open_served(download_timeout=600), len(our_threads())
    batches, seen = dataset.batches(), []
    consumer = threading.Thread(target=lambda: is_being_awaited and seen.append(list(batches)))
    consumer.start()
    wait_until(lambda: "shard.00000.mds" in served.shard_gets())
    batches.close()
    wait_until(lambda: len(our_threads()) <= before and not consumer.is_alive())
    served.fault = lambda _: None
    assert dataset[0]["id"] == 0 and seen == [[]] * is_being_awaited


def test_a_child_that_is_forked_during_a_fetch_holds_no_shard(served, cache):
    write_numbers(served.root)
    served.fault = lambda asked: "shard" in asked.name and "half, then stall"
    code = """
        import glob, threading
        dataset = StreamingDataset(remote=sys.argv[1], local=sys.argv[2])
        threading.Thread(target=lambda: dataset[0], daemon=True).start()

        def held():
            paths = map(os.path.realpath, glob.glob("/proc/self/fd/*"))
            return sum(path.startswith(sys.argv[2]) for path in paths)

        wait_until(held)
        if not (child := os.fork()):
            os._exit(held())
        print(os.waitpid(child, 0)[1], flush=True)
        os._exit(0)
    """
    assert result_of(start_light(code, served.url, cache)) == 0


def test_on_nfs_a_shard_in_use_stays_and_the_others_go(served, cache, libc_shim):
    write_numbers(served.root)
    code = """
        dataset = StreamingDataset(remote=sys.argv[1], local=sys.argv[2], batch_size=1,
                                   cache_limit=int(sys.argv[3]))
        reading = StreamingDataset(local=sys.argv[2], remote=sys.argv[1])
        reading[0]
        assert ids(dataset[14:]) == ALL[14:]
        print(json.dumps(sorted(os.listdir(sys.argv[2]))))
    """
    limit = os.path.getsize(served.root / "index.json") + 4 * 600
    nfs = libc_shim | {"SHIM_NFS_LOCKS": "1"}
    left = result_of(start_light(code, served.url, cache, limit, env=nfs))
    assert "shard.00000.mds" in left and "shard.00001.mds" not in left
