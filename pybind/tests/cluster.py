"""Nodes as processes on loopback, each with its own cache and its own state folder."""

import multiprocessing
import os
import socket
import time
import traceback
import zlib
from contextlib import ExitStack
from dataclasses import dataclass

from mds_streaming import MDSWriter, PeerCache, StreamingDataset

FORK = multiprocessing.get_context("fork")
TOKEN = "a-token-for-the-tests"


def free_addresses(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{it.getsockname()[1]}" for it in sockets]


def filler(number, size):
    return zlib.crc32(str(number).encode()).to_bytes(4, "little") * (size // 4)


def write_shards(folder, shards, each, sample_bytes, version=0, **options):
    """Gives the bytes of all shards, as they are stored."""
    options["size_limit"] = each * (sample_bytes + 16) + 400
    with MDSWriter(out=folder, columns={"id": "int", "filler": "bytes"}, **options) as writer:
        for number in range(shards * each):
            writer.write({"id": number, "filler": filler(number + version, sample_bytes)})
    return sum(path.stat().st_size for path in folder.glob("shard.*"))


def checked(samples):
    numbers = []
    for sample in samples:
        assert sample["filler"] == filler(sample["id"], len(sample["filler"]))
        numbers.append(sample["id"])
    return numbers


@dataclass
class Outcome:
    #: For each epoch, the node's ids.
    epochs: list
    stats: dict
    seconds: float


def ids_of_samples(dataset):
    return (checked([sample])[0] for sample in dataset)


def run_nodes(
    url, scratch, nodes, has_peers=True, epochs=1, state=None, epoch_of=ids_of_samples, **options
):
    """Reads on so many nodes, which keep in step as a trainer's do. Gives each one's outcome.

    `url` may be a function, which makes the streams from a node's cache folder.
    """
    hosts, in_step = free_addresses(nodes), FORK.Barrier(nodes, timeout=100)
    options = {
        "batch_size": 10,
        "shuffle": True,
        "world_size": nodes,
        "ranks_per_node": 1,
        **options,
    }

    def read(node):
        os.environ["MDS_STATE_DIR"] = str(scratch / f"state-{node}")
        local = scratch / f"cache-{node}"
        places = {"streams": url(local)} if callable(url) else {"remote": url, "local": local}
        in_step.wait()
        start = time.perf_counter()
        peers = PeerCache(hosts, TOKEN) if has_peers else None
        dataset = StreamingDataset(**places, **options, rank=node, peer_cache=peers)
        if state:
            dataset.load_state_dict(state)
        seen = [[] for _ in range(epochs)]
        for own in seen:
            for item in epoch_of(dataset):
                own.append(item)
                if len(own) % (5 * options["batch_size"]) == 0:
                    in_step.wait()
        # Until then, the others may need this one's cache.
        in_step.wait()
        return Outcome(seen, dataset.stats(), time.perf_counter() - start)

    def report(node, pipe):
        try:
            pipe.send(read(node))
        except BaseException:
            in_step.abort()
            pipe.send(traceback.format_exc())

    pipes = [FORK.Pipe(duplex=False) for _ in range(nodes)]
    processes = [FORK.Process(target=report, args=(at, pipes[at][1])) for at in range(nodes)]
    for process, (_, theirs) in zip(processes, pipes, strict=True):
        process.start()
        theirs.close()
    outcomes = [ours.recv() for ours, _ in pipes]
    for process in processes:
        process.join()
    failures = [it for it in outcomes if isinstance(it, str)]
    assert not failures, "\n".join(failures)
    return outcomes
