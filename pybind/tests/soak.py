"""Ranks and workers read over a faulty server with a tight cache, and are killed and stopped.

usage: soak.py ROUNDS [SEED]

Every batch is compared with an undisturbed reader's. Rank 0 loses workers but lives throughout, so
that a leak has somewhere to show. As many rounds of `soak_changes.py` follow.
"""

import json
import logging
import os
import random
import signal
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import soak_changes
from cluster import TOKEN, free_addresses
from mds_streaming import PeerCache, StreamingDataLoader, StreamingDataset
from servers import keep_to_loopback
from servers.web import Server
from soak_ranks import FORK, Rank, steps
from support import ids, write_numbers

RANKS, BATCH, SAMPLES, CACHE_LIMIT = 3, 10, 3000, 50_000
FAULTS = [503, "reset", "stall", "garble", "flip", "half, then close", "half, then reset"]


def open_loader(rank, workers, is_own_node, **places):
    order = {"batch_size": BATCH, "shuffle": True, "shuffle_block_size": 400}
    world = {"rank": rank, "world_size": RANKS, "ranks_per_node": 1 if is_own_node else RANKS}
    dataset = StreamingDataset(**places, **order, **world, num_canonical_nodes=1)
    return StreamingDataLoader(dataset, BATCH, num_workers=workers, collate_fn=ids)


def resume(rank, state, workers, options):
    has_peers = "peer_cache" in options
    if has_peers:
        os.environ["MDS_STATE_DIR"] = str(options["local"].with_name("state") / f"node-{rank}")
        options["local"] /= f"node-{rank}"
    loader = open_loader(rank, workers, has_peers, **options)
    if state:
        loader.load_state_dict(state)
    return steps(loader)


def footprint(process, scratch):
    """The survivor's memory, descriptors, threads and mappings, and all bytes on disk."""
    own = Path(f"/proc/{process}")
    status = dict(line.split(":") for line in (own / "status").read_text().splitlines())
    disk = 0
    for folder, _, names in [*os.walk(scratch / "cache"), *os.walk(scratch / "state")]:
        for name in names:
            with suppress(FileNotFoundError):
                disk += os.path.getsize(os.path.join(folder, name))
    return {
        "memory_kb": int(status["RssAnon"].split()[0]),
        "descriptors": len(os.listdir(own / "fd")),
        "threads": int(status["Threads"]),
        "mappings": len((own / "maps").read_text().splitlines()),
        "disk_bytes": disk,
    }


def soak(resumes, dice, scratch, url, peers=None):
    """With `peers`, each rank is a node of its own."""
    places = {"remote": url, "local": scratch / "cache", "cache_limit": CACHE_LIMIT}
    places |= {"validate_hash": "xxh64", "download_retry": 20, "download_timeout": 0.3}
    if peers:
        places["peer_cache"] = peers
    data = scratch / "data"
    expected = [steps(open_loader(it, 0, bool(peers), local=data)) for it in range(RANKS)]
    ranks, state, trained, readings = [Rank(it, resume) for it in range(RANKS)], None, [], []
    try:
        for number in range(resumes + 1):
            options = {"compressed_cache": dice.random() < 0.3}
            options["shared_cache"] = scratch / "shared" if dice.random() < 0.2 else None
            if peers and dice.random() < 0.5:
                # Only then may single samples come from peers.
                options["validate_hash"] = None
            for rank in ranks:
                rank.orders.send(("resume", state, number % 3, places | options))
            for _ in range(dice.randint(1, 40)):
                for rank in ranks:
                    rank.orders.send(["step"])
                for rank, reference in zip(ranks, expected, strict=True):
                    batch, state = rank.answer()
                    assert (batch, state) == next(reference)
                    trained += batch
            if number % 3 == 0:
                readings.append(footprint(ranks[0].process.pid, scratch))
            (stop_a_rank if dice.random() < 0.25 else kill_something)(ranks, dice)
    finally:
        for rank in ranks:
            rank.kill()
    for start in range(0, len(trained) - SAMPLES + 1, SAMPLES):
        assert sorted(trained[start : start + SAMPLES]) == [*range(SAMPLES)]
    return len(trained), readings


def stop_a_rank(ranks, dice):
    """Stops one and its workers in the middle of a step. The others must go on without them."""
    stopped = dice.choice(ranks)
    for rank in ranks:
        rank.orders.send(["step"])
    time.sleep(dice.random() / 100)
    os.killpg(stopped.process.pid, signal.SIGSTOP)
    for rank in (rank for rank in ranks if rank is not stopped):
        for _ in range(30):
            rank.answer()
            rank.orders.send(["step"])
        rank.answer()
    os.killpg(stopped.process.pid, signal.SIGCONT)
    stopped.answer()


def kill_something(ranks, dice):
    """Kills something in the middle of a step, which then never counts."""
    for rank in ranks:
        rank.orders.send(["step"])
    time.sleep(dice.random() / 100)
    victims = dice.sample(range(1, RANKS), dice.randrange(RANKS))
    for number in victims:
        ranks[number].kill()
    for number, rank in enumerate(ranks):
        if number in victims:
            ranks[number] = Rank(number, resume)
        else:
            rank.answer()
    if not victims:
        rank = dice.choice(ranks)
        rank.orders.send(["lose a worker"])
        rank.answer()


def growth(readings):
    """The least of each figure in the second quarter and in the last, since work only adds."""
    quarter = max(1, len(readings) // 4)
    parts = readings[quarter : 2 * quarter], readings[-quarter:]
    return {name: [min(it[name] for it in part) for part in parts] for name in readings[0]}


#: How much of each may come and go by chance.
SLACK = {"memory_kb": 4000, "descriptors": 8, "threads": 4, "mappings": 60, "disk_bytes": 20_000}


def main(resumes, seed=0):
    warnings.simplefilter("ignore")
    logging.getLogger("streaming").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        scratch, faults = Path(folder), random.Random(seed)
        os.environ["MDS_STATE_DIR"] = str(scratch / "state")
        keep_to_loopback(os.environ, scratch / "nothing")
        options = {"size_limit": 2100, "compression": "zstd", "hashes": ["xxh64"]}
        server = Server(write_numbers(scratch / "data", SAMPLES, **options), delay=0.002)
        server.fault = lambda it: (
            it.name != "index.json" and faults.random() < 0.04 and faults.choice(FAULTS)
        )
        serving = FORK.Process(target=server.serve_forever, daemon=True)
        serving.start()
        samples, readings = soak(resumes, random.Random(seed), scratch, server.url)
        peers = PeerCache(free_addresses(RANKS), TOKEN)
        among_peers, _ = soak(resumes // 4, random.Random(seed), scratch, server.url, peers)
        changes = soak_changes.soak(resumes, random.Random(seed), scratch)
    figures = growth(readings)
    counts = {"resumes": resumes, "samples": samples, "samples_among_peers": among_peers}
    print(json.dumps({**counts, **figures, "changes": changes}))
    grown = [name for name, (early, late) in figures.items() if late > early + SLACK[name]]
    assert not grown, f"these grew: {grown}"


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
