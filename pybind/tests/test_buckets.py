"""Batches of one shape, and batches within a budget."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch

from documents import write
from mds_streaming import (
    Bucket,
    Mixture,
    Pack,
    Pad,
    Stream,
    StreamingDataLoader,
    StreamingDataset,
)

SAMPLES = 203
SHAPES = {"bucket": Bucket(6, by="x"), "columns": ["id", "x"]}
BUDGET = {"bucket": Bucket(4, budget=96), "columns": ["id", "t"], "pad": {"t": Pad(multiple_of=4)}}
KINDS = pytest.mark.parametrize("kind", [SHAPES, BUDGET], ids=["shapes", "budget"])


def shape_of(id):
    """Two have the same size, and one sample's is its own."""
    return (1, 9) if id == 77 else (5, 5) if id % 29 == 0 else [(2, 3), (3, 2), (2, 2)][id % 7 % 3]


def length_of(id):
    return 90 if id == 50 else 1 + id * 11 % 31


def write_samples(folder, ids):
    samples = (
        {"id": id, "x": np.full(shape_of(id), id), "t": np.full(length_of(id), id)} for id in ids
    )
    return write(folder, {"id": "int", "x": "ndarray", "t": "ndarray:int64"}, samples, 1 << 13)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_samples(tmp_path_factory.mktemp("buckets"), range(SAMPLES))


def opened(data, batch_size, rank=0, ranks=1, state=None, **arguments):
    data = data() if callable(data) else {"local": data}
    place = {"rank": rank, "world_size": ranks, "ranks_per_node": ranks}
    dataset = StreamingDataset(
        batch_size=batch_size, shuffle=True, num_canonical_nodes=1, **data, **place, **arguments
    )
    if state:
        dataset.load_state_dict(json.loads(json.dumps(state)))
    return dataset


def real_ids(batch):
    if "t" in batch:
        assert batch["t"].size <= 96
    return batch["id"][~batch.get("is_padding", np.zeros(len(batch["id"]), bool))].tolist()


def run(data, options, ranks, batch_size, steps=None, state=None, **arguments):
    """Each step's ids by rank, and the ranks' states after them."""
    by_rank, states = [], []
    for rank in range(ranks):
        batches = opened(data, batch_size, rank, ranks, state, **arguments).batches(**options)
        by_rank.append([real_ids(batch) for batch in islice(batches, steps)])
        assert steps or state or len(batches) == len(by_rank[-1])
        states.append(batches.state_dict())
    return list(zip(*by_rank, strict=True)), states


def batches_in(steps):
    return [batch for step in steps for batch in step]


def assert_go_on(steps, batches):
    """Each step has the next batches, on whichever ranks."""
    for at, step in enumerate(steps):
        assert sorted(step) == sorted(batches[at * len(step) :][: len(step)])


def merged(steps):
    return [sorted(id for batch in step for id in batch) for step in steps]


def ids_in(steps):
    return sorted(id for step in merged(steps) for id in step)


@KINDS
@pytest.mark.parametrize("ranks", [1, 3, 4])
@pytest.mark.parametrize("evaluation", [False, "pad"])
def test_an_epoch_has_each_sample_once_and_ranks_end_together(folder, kind, ranks, evaluation):
    steps, _ = run(folder, kind, ranks, 4, evaluation=evaluation)
    assert ids_in(steps) == list(range(SAMPLES))
    if kind is SHAPES:
        assert all(len(set(map(shape_of, step))) == 1 for step in merged(steps))
        assert sum(len(step) == 4 * ranks for step in merged(steps)) > len(steps) // 2
    else:
        assert all(batches_in(steps))
        assert sum(map(length_of, range(SAMPLES))) > 0.6 * 96 * len(batches_in(steps))


@KINDS
def test_an_evaluation_has_no_repeats(folder, kind):
    datasets = [opened(folder, 4, rank, 3, evaluation=True) for rank in range(3)]
    batches = [batch for dataset in datasets for batch in dataset.batches(**kind)]
    assert sorted(id for batch in batches for id in batch["id"]) == list(range(SAMPLES))


def test_a_short_step_repeats_only_what_evens_out_the_ranks(folder):
    by_rank = [opened(folder, 4, rank, 3).batches(**SHAPES, steps=30) for rank in range(3)]
    for step in zip(*by_rank, strict=True):
        assert len({batch["x"].shape for batch in step}) == 1
        assert sum(batch["is_padding"].sum() for batch in step) < 3


@pytest.mark.parametrize("more", [{}, {"steps": 60}])
def test_counted_shapes_give_the_same_steps_on_other_ranks(folder, more):
    whole = merged(run(folder, SHAPES | more, 2, 4)[0])
    for stop in range(1, len(whole), 4):
        states = run(folder, SHAPES | more, 2, 4, stop)[1]
        ranks = [1, 4, 8][stop % 3]
        rest, _ = run(folder, SHAPES | more, ranks, 8 // ranks, state=states[1])
        assert merged(rest) == whole[stop:]


@KINDS
@pytest.mark.parametrize(("ranks", "batch_size"), [(1, 3), (3, 5), (5, 2)])
def test_a_counted_epoch_goes_on_with_any_batch_size(folder, kind, ranks, batch_size):
    first, states = run(folder, kind, 2, 4, 3)
    second, states = run(folder, kind, ranks, batch_size, 2, states[0])
    rest, _ = run(folder, kind, 2, 3, state=states[0])
    assert ids_in(first + second + rest) == list(range(SAMPLES))
    most, states = run(folder, kind, 2, 4, len(run(folder, kind, 2, 4)[0]) - 1)
    rest, _ = run(folder, kind, ranks, batch_size, state=states[1])
    assert ids_in(most + rest) == list(range(SAMPLES))


@pytest.mark.parametrize(("kind", "count"), [(SHAPES, False), (BUDGET, False), (BUDGET, True)])
def test_the_same_batches_come_on_other_ranks(folder, kind, count):
    options = kind | {"count": count, "steps": 10**6}
    whole = batches_in(run(folder, options, 2, 4, 70)[0])
    times = Counter(id for batch in whole for id in batch)
    assert len(times) == SAMPLES and max(times.values()) - min(times.values()) <= 2
    for stop in range(1, 60, 7):
        states = run(folder, options, 2, 4, stop)[1]
        ranks, state = [(1, states), (3, states), (4, states[0])][stop % 3]
        assert_go_on(run(folder, options, ranks, 4, 5, state)[0], whole[2 * stop :])


@KINDS
@pytest.mark.parametrize("count", [False, True])
def test_the_size_may_change_and_earlier_steps_are_still_told(folder, kind, count):
    options = kind | {"count": count}
    first, states = run(folder, options, 1, 4, 11)
    if kind is BUDGET:
        options |= {"bucket": Bucket(4, budget=92)}
    second, states = run(folder, options, 1, 3, 6, states)
    rest, _ = run(folder, options, 1, 3, state=states)
    assert ids_in(first + second + rest) == list(range(SAMPLES))
    assert all(len(batch) <= 3 or kind is BUDGET for batch in batches_in(second + rest))
    dataset = opened(folder, 3, state=states)
    for step in [5, 10, 11, 20]:
        assert sorted(dataset.samples_at(step, **options)) == merged(first + second + rest)[step]


@KINDS
def test_a_mixtures_phases_count_steps(folder, tmp_path, kind):
    other = write_samples(tmp_path, range(1000, 1100))

    def data():
        streams = [Stream(local=folder), Stream(local=other)]
        return {"streams": streams, "mixture": Mixture({0: [1, 0], "6 steps": [0, 1]})}

    first, states = run(data, kind | {"steps": 10}, 2, 4, 3)
    rest, _ = run(data, kind | {"steps": 10}, 3, 4, state=states)
    assert [{id // 1000 for id in step} for step in merged(first + rest)] == [{0}] * 6 + [{1}] * 4


@KINDS
def test_an_uncounted_epoch_has_each_sample_once(folder, kind):
    batches = opened(folder, 4).batches(**kind, count=False)
    assert sorted(id for batch in batches for id in real_ids(batch)) == list(range(SAMPLES))


@KINDS
@pytest.mark.parametrize("count", [False, True])
def test_steps_are_looked_up_and_skipped(folder, kind, count):
    options = kind | {"count": count, "steps": 99}
    by_rank = [opened(folder, 4, rank, 2).batches(**options) for rank in range(2)]
    steps = [[batch["id"].tolist() for batch in step] for step in zip(*by_rank, strict=True)]
    for step in [0, 7, 64]:
        told = opened(folder, 4, 0, 2).samples_at(step, **options)
        assert sorted(told) == merged(steps)[step]
        (dataset := opened(folder, 4, 1, 2)).skip_steps(step)
        assert next(dataset.batches(**options))["id"].tolist() == steps[step][1]


@KINDS
def test_a_mixture_gives_each_batch_from_one_stream_and_resumes(folder, tmp_path, kind):
    other = write_samples(tmp_path, range(1000, 1100))

    def data():
        streams = [Stream(local=folder), Stream(local=other)]
        return {"streams": streams, "mixture": Mixture({0: [3, 1]})}

    options = kind | {"steps": 10**6}
    whole = batches_in(run(data, options, 2, 4, 40)[0])
    assert all(len({id // 1000 for id in batch}) == 1 for batch in whole)
    assert 17 <= sum(batch[0] >= 1000 for batch in whole) <= 23
    states = run(data, options, 2, 4, 13)[1]
    for state in [states, states[1]]:
        assert_go_on(run(data, options, 3, 4, 18, state)[0], whole[26:])


@KINDS
@pytest.mark.parametrize("count", [False, True])
def test_samples_are_excluded_at_a_resume_and_no_other_is_lost(folder, kind, count):
    def data(exclude):
        return lambda: {"streams": [Stream(local=folder, exclude=exclude)]}

    options = kind | {"count": count}
    first, states = run(data(None), options, 1, 4, 9)
    rest, _ = run(data(range(0, SAMPLES, 3)), options, 1, 4, state=states)
    assert ids_in(rest) == [id for id in range(SAMPLES) if id % 3 and id not in ids_in(first)]


def twice(x):
    yield x
    yield x.T


@pytest.mark.parametrize("count", [False, True])
def test_a_generator_on_workers_and_where_go_with_shapes(folder, count):
    options = SHAPES | {"transforms": {"x": twice}, "where": "id < 60", "count": count}
    first, states = run(folder, options | {"workers": 1}, 1, 4, 5)
    assert ids_in(first + run(folder, options, 1, 4, state=states)[0]) == sorted([*range(60)] * 2)


@pytest.mark.parametrize("count", [False, True])
def test_drop_last_leaves_only_full_batches(folder, count):
    batches = list(opened(folder, 4).batches(**SHAPES, drop_last=True, count=count))
    assert {len(batch["id"]) for batch in batches} == {4} and len(batches) > 40


def test_a_budget_counts_flat_and_unpadded_values(folder):
    flat = {"bucket": Bucket(4, "t", 96), "columns": ["id", "t"], "flat": ["t"]}
    sizes = [batch["t"].size for batch in opened(folder, 1).batches(**flat)]
    assert max(sizes) <= 96 and np.mean(sizes) > 80
    batches = list(opened(folder, 1).batches(bucket=Bucket(9, "x", 50), columns=["x"]))
    most = {it: max(len(own["x"]) for own in batches if own["x"][0].size == it) for it in [4, 6]}
    assert most == {4: 12, 6: 8}


@KINDS
def test_a_loader_gives_the_same_batches_and_resumes(folder, kind):
    expected = [batch["id"].tolist() for batch in opened(folder, 4).batches(**kind)]
    loader, resumed = (StreamingDataLoader(opened(folder, 4), **kind) for _ in range(2))
    assert len(loader) == len(expected)
    first = [batch["id"].tolist() for batch in islice(loader, 7)]
    resumed.load_state_dict(loader.state_dict())
    assert first + [batch["id"].tolist() for batch in resumed] == expected


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        (SHAPES, {"bucket": {"window": 6, "by": "x"}}),
        (BUDGET, {"bucket": {"window": 4, "budget": 96}, "pad": {"t": {"multiple_of": 4}}}),
    ],
)
def test_a_job_file_gives_the_same_batches_also_to_the_command(folder, mds, kind, keys):
    expected = [batch["id"].tolist() for batch in opened(folder, 4).batches(**kind, steps=70)]
    job = {"local": folder, "batch_size": 4, "shuffle": True, "num_canonical_nodes": 1, "steps": 70}
    (path := mds.folder / "job.yaml").write_text(json.dumps(job | keys))
    dataset = StreamingDataset.from_config(path)
    batches = dataset.batches(**dataset.batch_options, columns=kind["columns"])
    assert [batch["id"].tolist() for batch in batches] == expected
    traced = mds("trace --config job.yaml --step 66 --ids").splitlines()
    assert [json.loads(line)["id"] for line in traced] == expected[66]


@KINDS
@pytest.mark.parametrize("length", [{"num_train_epochs": 2}, {"max_steps": 30}])
def test_a_trainer_trains_on_them(folder, tmp_path, kind, length):
    from transformers import TrainingArguments

    from mds_streaming.huggingface import StreamingTrainer

    seen = []

    class Model(torch.nn.Linear):
        def forward(self, id, x=None, t=None, attention_mask=None):
            seen.extend(id.tolist())
            return {"loss": self.weight.sum()}

    quiet = {"report_to": [], "use_cpu": True, "save_strategy": "no", "disable_tqdm": True}
    args = TrainingArguments(tmp_path, per_device_train_batch_size=4, **quiet, **length)
    StreamingTrainer(Model(1, 1), args, train_dataset=opened(folder, 4), **kind).train()
    if "max_steps" in length:
        assert len(set(seen)) == len(seen) > 60
    else:
        assert min(Counter(seen)[id] for id in range(SAMPLES)) == 2 and len(seen) < 2 * SAMPLES + 9


def test_what_has_no_meaning_or_would_lose_samples_is_refused(folder):
    def refused(match, options, state=None):
        with pytest.raises(ValueError, match=match):
            list(opened(folder, 4, state=state).batches(**options))

    refused("`budget` doesn't apply", {"pack": Pack(8, "t"), "bucket": Bucket(2, budget=9)})
    refused("`budget` must be", BUDGET | {"bucket": Bucket(2, budget=0)})
    refused(r"sample (id )?\d+.*alone needs 92", BUDGET | {"bucket": Bucket(2, budget=91)})
    other = BUDGET | {"bucket": Bucket(9, budget=96)}
    refused("on_mismatch", other, state=run(folder, BUDGET, 1, 4, 2)[1])


@KINDS
def test_a_window_of_many_epochs_puts_no_sample_twice_into_a_batch(kind, tmp_path):
    few = write_samples(tmp_path / "few", range(60, 80))
    wide = {**kind, "bucket": Bucket(100, kind["bucket"].by, kind["bucket"].budget)}
    batches = [own["id"].tolist() for own in opened(few, 4).batches(**wide, steps=60, count=False)]
    assert all(len(set(ids)) == len(ids) for ids in batches)
    assert {id for ids in batches for id in ids} == set(range(60, 80))
