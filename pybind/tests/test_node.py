"""Many processes on one cache, some of which are killed."""

import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import ALL, files, ids, result_of, start_light, wait_until, write_numbers

#: One worker of one rank, which reads some epochs in step with the others.
NODE = """
    import multiprocessing, traceback
    from itertools import islice
    from unittest import mock

    url, cache, ranks, workers, epochs, options = *sys.argv[1:3], *map(json.loads, sys.argv[3:])
    fork = multiprocessing.get_context("fork")
    in_step, results = fork.Barrier(ranks * workers, timeout=60), fork.SimpleQueue()

    def read(rank, worker):
        place = {"rank": rank, "world_size": ranks, "ranks_per_node": ranks}
        dataset = StreamingDataset(remote=url, local=cache, batch_size=5, **place, **options)
        seen = []
        found = "mds_streaming.dataset.state.passes.worker_place"
        with mock.patch(found, lambda: (worker, workers)):
            for _ in range(epochs):
                samples = iter(dataset)
                while batch := ids(islice(samples, 5)):
                    seen += batch
                    time.sleep(workers * float(os.environ.get("STEP_TIME", 0)))
                    in_step.wait()
        results.put(seen)

    places = [(rank, worker) for rank in range(ranks) for worker in range(workers)]
    def read_or_end_all(*place):
        try:
            read(*place)
        except Exception:
            traceback.print_exc()
            os.killpg(0, 9)

    for place in places:
        fork.Process(target=read_or_end_all, args=place).start()
    print(sorted(number for _ in places for number in results.get()))
"""

READ_ALL = """
    options = json.loads(sys.argv[3]) if sys.argv[3:] else {}
    dataset = StreamingDataset(remote=sys.argv[1], local=sys.argv[2], batch_size=1, **options)
    print(sorted(ids(dataset)))
"""


def start_node(served, cache, ranks, workers, epochs, env=None, **options):
    shape = map(json.dumps, [ranks, workers, epochs, {"shuffle": True, **options}])
    return start_light(NODE, served.url, cache, *shape, env=env)


def disk_use(cache, session):
    """The bytes of all files in a folder, with those that have no name but are open or mapped."""
    sizes = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.getsid(int(process.name)) != session:
                continue
            for link in (process / "fd").iterdir():
                if os.readlink(link).startswith(f"{cache}/"):
                    stat = link.stat()
                    sizes[stat.st_ino] = stat.st_size
            for line in (process / "maps").read_text().splitlines():
                if f"{cache}/" in line:
                    sizes.setdefault(int(line.split()[4]), SHARD_BYTES)
        except OSError:
            continue
    return sum((sizes | {it.stat().st_ino: it.stat().st_size for it in cache.iterdir()}).values())


SHARD_BYTES = 3100


def test_sixteen_readers_fetch_and_unpack_each_shard_once(served, cache, libc_shim, tmp_path):
    write_numbers(served.root, 1600, size_limit=SHARD_BYTES, compression="zstd")
    served.delay = 0.01
    trace = {**libc_shim, "SHIM_TRACE": str(tmp_path / "trace")}
    node = start_node(served, cache, 8, 2, 2, env=trace)
    assert result_of(node) == sorted([*range(1600)] * 2)
    shards = len(files(cache)) - 1
    assert list(served.shard_gets().values()) == [1] * shards
    # Each file is synced once when it is unpacked, and so is the index.
    assert (tmp_path / "trace").read_text().split().count("fdatasync") == shards + 1


@pytest.mark.parametrize("variables", [{}, {"SHIM_NO_TMPFILE": "1"}])
def test_disk_use_stays_within_the_limit_across_processes(served, cache, libc_shim, variables):
    write_numbers(served.root, 4000, size_limit=SHARD_BYTES)
    limit = (served.root / "index.json").stat().st_size + 12 * SHARD_BYTES
    served.delay, uses = 0.005, []
    options = {"cache_limit": limit, "shuffle_block_size": 300}
    node = start_node(served, cache, 2, 2, 2, env=libc_shim | variables, **options)
    wait_until((cache / "index.json").exists)
    while len(served.shard_gets()) < 40 or served.shard_gets().total() < 65:
        # Stopped, so that the files are all seen at one moment.
        os.killpg(node.pid, signal.SIGSTOP)
        time.sleep(0.003)
        uses.append(disk_use(cache, node.pid))
        os.killpg(node.pid, signal.SIGCONT)
        time.sleep(0.003)
    assert result_of(node) == sorted([*range(4000)] * 2)
    assert limit - 3 * SHARD_BYTES < max(uses) <= limit


def test_without_locks_the_samples_are_still_right(served, cache, libc_shim):
    write_numbers(served.root, 2000, size_limit=SHARD_BYTES, compression="zstd")
    limit = (served.root / "index.json").stat().st_size + 6 * SHARD_BYTES
    poor = {**libc_shim, "SHIM_NO_LOCKS": "1", "SHIM_NO_TMPFILE": "1"}
    node = start_node(served, cache, 4, 2, 2, env=poor, cache_limit=limit, shuffle_block_size=300)
    assert result_of(node) == sorted([*range(2000)] * 2)


@pytest.mark.parametrize("variables", [{}, {"SHIM_NO_TMPFILE": "1"}])
def test_after_kills_at_random_moments_a_run_just_works(served, cache, libc_shim, variables):
    write_numbers(served.root, 2000, size_limit=SHARD_BYTES, compression="zstd", hashes=["xxh64"])
    limit = (served.root / "index.json").stat().st_size + 10 * SHARD_BYTES
    options = {"cache_limit": limit, "shuffle_block_size": 300, "env": libc_shim | variables}
    served.rate, draws = 50_000, random.Random(0)
    for _ in range(8):
        goal = len(served.requests) + draws.randrange(1, 16)
        node = start_node(served, cache, 2, 2, 1000, **options)
        wait_until(lambda goal=goal: len(served.requests) >= goal)
        time.sleep(draws.random() / 50)
        os.killpg(node.pid, signal.SIGKILL)
        assert node.communicate()[1].count("Error") == 0
    assert result_of(start_node(served, cache, 2, 2, 1, **options)) == list(range(2000))
    assert all(name.startswith(("shard.", "index.json")) for name in files(cache))
    assert sum(map(len, files(cache).values())) <= limit


@pytest.mark.parametrize(("how", "timeout"), [(signal.SIGKILL, 600), (signal.SIGSTOP, 1)])
def test_a_fetcher_that_dies_or_freezes_holds_nobody_up(served, cache, how, timeout):
    write_numbers(served.root)
    is_first = lambda it: it.name == "shard.00000.mds" and not it.earlier  # noqa: E731
    served.fault = lambda it: is_first(it) and "half, then stall"
    fetcher = start_light(READ_ALL, served.url, cache)
    wait_until(lambda: served.sent["shard.00000.mds"])
    options = f'{{"download_timeout": {timeout}}}'
    waiters = [start_light(READ_ALL, served.url, cache, options) for _ in range(3)]
    wait_until(lambda: served.counts["GET", "/index.json"] == 4)
    time.sleep(0.2)
    fetcher.send_signal(how)
    assert list(map(result_of, waiters)) == [ALL] * 3
    fetcher.kill()
    fetcher.communicate()
    assert served.shard_gets()["shard.00000.mds"] == 2


STUCK_DOWNLOADER = """
    import time
    from mds_streaming.storage import CloudDownloader

    class Stuck(CloudDownloader):
        _client_identifier, clean_up = staticmethod(lambda: "stuck"), lambda _: None

        def _download_file_impl(self, remote, local, timeout):
            CloudDownloader.direct_download(remote.replace("stuck", "http"), local)
            while "shard.00001" in remote:
                time.sleep(0.0001)
"""


@pytest.mark.parametrize("scheme", ["http", "stuck"])
@pytest.mark.parametrize("ending", ["exit", "interrupt"])
def test_a_process_ends_at_once_in_mid_fetch(served, cache, scheme, ending):
    write_numbers(served.root)
    served.fault = lambda it: scheme == "http" and it.name == "shard.00001.mds" and "stall"
    code = """
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    samples = iter(StreamingDataset(remote=sys.argv[1], local=sys.argv[2], batch_size=1))
    print(next(samples), flush=True)
    sys.stdin.read() if sys.argv[3] == "exit" else list(samples)
    """
    url = served.url.replace("http", scheme)
    process = start_light(STUCK_DOWNLOADER + code, url, cache, ending, stdin=subprocess.PIPE)
    wait_until(lambda: process.stdout.readline())
    wait_until(lambda: served.shard_gets()["shard.00001.mds"])
    time.sleep(0.2)
    if ending == "interrupt":
        process.send_signal(signal.SIGINT)
    # The fetch would take a minute, or for ever.
    errors = process.communicate(timeout=10)[1]
    assert process.returncode == (0 if ending == "exit" else -signal.SIGINT), errors
    assert errors.splitlines()[-1:] == ([] if ending == "exit" else ["KeyboardInterrupt"])


def with_mount(script, folder):
    """A launcher whose process alone sees a mount."""
    launcher = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    if subprocess.run([*launcher, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no mount namespaces")
    return [*launcher, f'{script} && exec "$@"', str(folder)]


def test_a_full_disk_is_an_error_that_names_the_file_and_leaves_no_part(served, cache):
    write_numbers(served.root, 4000, size_limit=40_000)
    cache.mkdir()
    code = """
        dataset = StreamingDataset(remote=sys.argv[1], local=sys.argv[2], batch_size=1)
        try:
            ids(dataset)
        except OSError as error:
            left, real = files(sys.argv[2]), files(sys.argv[3])
            print(json.dumps([error.errno, str(error), left.items() <= real.items()]))
    """
    launcher = with_mount('mount -t tmpfs -o size=64k tmpfs "$0"', cache)
    process = start_light(code, served.url, cache, served.root, launcher=launcher)
    number, message, is_whole = result_of(process)
    assert (number, is_whole) == (28, True)
    assert f"{cache}/shard.0000" in message and f"{served.url}/shard.0000" in message


@pytest.mark.parametrize("has_remote", [False, True])
def test_a_read_only_local_is_read_and_added_to_elsewhere(served, open_served, cache, has_remote):
    write_numbers(served.root, compression="zstd")
    assert ids(open_served()[:20]) == ALL[:20]
    local = cache if has_remote else served.root
    launcher = with_mount('mount --bind -o ro "$0" "$0"', local)
    before, remote = files(local), served.url if has_remote else ""
    assert result_of(start_light(READ_ALL, remote, local, launcher=launcher)) == ALL
    assert files(local) == before
    assert served.shard_gets()["shard.00001.mds.zstd"] == 1


def test_streams_take_no_lock_each(numbers, tmp_path):
    """The kernel searches a file's locks one by one, so that would make opening quadratic."""
    code = """
        from mds_streaming import Stream
        def locks_with(count):
            streams = [Stream(remote=sys.argv[1], local=f"{sys.argv[2]}/{n}") for n in range(count)]
            dataset = StreamingDataset(streams=streams)
            return sum(str(os.getpid()) in line.split() for line in open("/proc/locks"))
        print([locks_with(2), locks_with(50)])
    """
    few, many = result_of(start_light(code, numbers, tmp_path / "caches"))
    assert 0 < many == few
