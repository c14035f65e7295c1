"""Every worker gets the ids that upstream would give it."""

import json
import random
from collections import Counter

import pytest

from mds_streaming import Stream, StreamingDataset, _native
from oracle import Refused
from support import write_index

ALGORITHMS = ["py1e", "py1br", "py1s", "py2s", "naive"]
METHODS = ["random", "stratified", "per_stream", "device_per_stream"]


def open_ours(streams, options):
    return StreamingDataset(streams=[Stream(**stream) for stream in streams], **options)


def our_plan(streams, options, nodes, ranks_per_node, workers, epoch, state=None):
    dataset, size = open_ours(streams, options), nodes * ranks_per_node
    record = _native.RankRecord()
    jobs = [
        _native.Job(dataset._native, dataset._order_settings(), (rank, size, ranks_per_node))
        for rank in range(size)
    ]
    if state:
        record.load(jobs[0], json.dumps(state))
    else:
        record.set_epoch(jobs[0], epoch)
    return [job.ids(record.next(), workers) for job in jobs]


def draw_streams(rng, folder):
    longest = rng.choice([2, 10, 60, 60, 300, 300])
    weighting = rng.choice(["none", "none", "proportion", "absolute"])
    streams = []
    for number in range(rng.choice([1, 1, 2, 3, 5])):
        sizes = [rng.randint(1, longest) for _ in range(rng.randint(1, 14))]
        if rng.random() < 0.1:
            sizes.insert(rng.randint(0, len(sizes)), 0)
        weights = {
            "none": [{}],
            "proportion": [{"proportion": rng.choice([1, 2, 0.1 + rng.random()])}],
            "absolute": [
                {},
                {"repeat": rng.choice([2, 0.5, 3 * rng.random()])},
                {"choose": rng.randint(0, 2 * sum(sizes))},
            ],
        }
        local = write_index(folder / str(number), sizes)
        streams.append({"local": local, **rng.choice(weights[weighting])})
    can_size = weighting != "absolute" or rng.random() < 0.05
    return streams, rng.choice([None, rng.randint(1, 3000)]) if can_size else None


def draw_job(rng, folder):
    streams, epoch_size = draw_streams(rng, folder)
    nodes, ranks_per_node = (
        rng.choice([1, 2, rng.randint(1, 8)]),
        rng.choice([1, 2, rng.randint(1, 8)]),
    )
    divisors = [n for n in range(1, 65) if nodes * ranks_per_node % n == 0]
    canonical = [None, None, 1, nodes, 2 * nodes, 6 * nodes, rng.randint(1, 9)]
    options = {
        "epoch_size": epoch_size,
        "batch_size": rng.choice([1, 2, 3, 4, 8, 12]),
        "shuffle": rng.random() < 0.8,
        "shuffle_algo": rng.choice(ALGORITHMS),
        "shuffle_seed": rng.choice([0, 9176, rng.getrandbits(40), 2**63 - 99]),
        "shuffle_block_size": rng.choice(
            [None, rng.randint(1, 12), *rng.sample(range(13, 900), 4)]
        ),
        "num_canonical_nodes": rng.choice(canonical),
        "partition_algo": rng.choice(["relaxed", "relaxed", "orig"]),
        "batching_method": rng.choice(["random", *METHODS]),
        "sampling_method": rng.choice(["balanced", "fixed"]),
        "sampling_granularity": rng.choice([1, 1, 3, 40]),
        "replication": rng.choice([None] * 6 + [rng.choice(divisors)] * 3 + [rng.randint(1, 4)]),
    }
    state = None
    if rng.random() < 0.45:
        first_nodes = rng.choice([nodes, 1, 2, 4, rng.randint(1, 8)])
        global_batch = nodes * ranks_per_node * options["batch_size"]
        state = {
            "epoch": rng.randrange(4),
            "sample_in_epoch": rng.choice([global_batch * rng.randrange(6), rng.randrange(400)]),
            "num_canonical_nodes": first_nodes * rng.choice([1, 1, 2, 64]),
            "shuffle_seed": rng.choice([options["shuffle_seed"], 5]),
            "initial_physical_nodes": first_nodes,
        }
    return streams, options, nodes, ranks_per_node, rng.randint(1, 4), rng.randrange(3), state


def compare(oracle, job):
    """Whether the job ran. If upstream refuses it, so must we."""
    try:
        expected = oracle.plan(*job)
    except Refused as refusal:
        with pytest.raises(ValueError, match=r"\w+ \w+ \w+"):
            our_plan(*job)
            print(job, refusal)
        return False
    assert our_plan(*job) == expected, job
    return True


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(it, marks=pytest.mark.slow) for it in (1, 2, 3))]
)
def test_drawn_jobs(oracle, tmp_path, seed):
    rng, ran = random.Random(seed), Counter()
    for number in range(250):
        job = draw_job(rng, tmp_path / str(number))
        if compare(oracle, job):
            options = job[1]
            ran.update([options["batching_method"], options["shuffle"] and options["shuffle_algo"]])
            ran.update(["any", "resumed" if job[-1] else "fresh"])
    assert min(ran[kind] for kind in [*ALGORITHMS, *METHODS, False, "resumed"]) >= 5, ran
    assert 100 <= ran["any"] < 250


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("block", "canonical"), [(None, 1), (150_000, 2), (9_000, 1), (40, 3)])
def test_epochs_of_many_windows(oracle, tmp_path, algorithm, block, canonical):
    rng = random.Random(block or 1)
    sizes = [rng.choice([700, 8192, 30_000, 70_000]) for _ in range(24)]
    streams = [
        {"local": write_index(tmp_path / "a", sizes)},
        {"local": write_index(tmp_path / "b", sizes[:6]), "repeat": 1.4},
        {"local": write_index(tmp_path / "c", [40_000, 12_000]), "repeat": 0.01},
    ]
    options = {"batch_size": 32, "shuffle": True, "shuffle_algo": algorithm}
    options |= {"shuffle_block_size": block, "num_canonical_nodes": canonical}
    assert compare(oracle, (streams, options, 1, 2, 1, 1))
    state = {"epoch": 1, "sample_in_epoch": 400_000, "shuffle_seed": 1}
    assert compare(
        oracle, (streams, options, 1, 1, 1, 0, {**state, "num_canonical_nodes": canonical})
    )


def test_tiny_data_sets_on_every_small_cluster(oracle, tmp_path):
    ran = []
    for samples in [1, 2, 3, 5, 8, 13]:
        streams = [{"local": write_index(tmp_path / str(samples), [samples])}]
        for canonical, nodes in [(1, 2), (1, 4), (1, 8), (2, 6), (2, 8), (3, 3), (8, 2)]:
            options = {"batch_size": 2, "num_canonical_nodes": canonical}
            ran += [compare(oracle, (streams, options, nodes, ranks, 2, 0)) for ranks in (1, 3, 8)]
    assert ran.count(True) > 80 and False in ran


@pytest.mark.parametrize("count", [7, 8, 9, 31, 130, 300])
def test_many_proportions_are_rounded_alike(oracle, tmp_path, count):
    rng = random.Random(count)
    folders = [write_index(tmp_path / str(number), [3]) for number in range(count)]
    for _ in range(3):
        streams = [{"local": folder, "proportion": rng.random()} for folder in folders]
        options = {"epoch_size": rng.getrandbits(45), "batch_size": 1}
        ours = [(it.choose, it.proportion) for it in open_ours(streams, options).streams]
        assert ours == oracle.shares(streams, options)
