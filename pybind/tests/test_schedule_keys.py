"""A mixture's keys in steps and tokens, through resumes, skips and look-ups."""

import json
import random
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

from documents import write
from mds_streaming import Mixture, Pack, Pad, Stream, StreamingDataLoader, StreamingDataset
from support import joined

EARLY, LATE, EVEN = [1, 0], [0, 1], [1, 1]
SIZE = 300
PACKED = {"pack": Pack(16), "steps": 40}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two streams. Each token is its sample's id among both."""
    folder = tmp_path_factory.mktemp("streams")
    for first, name in [(0, "early"), (SIZE, "late")]:
        numbers = range(first, first + SIZE)
        samples = ({"id": it, "input_ids": np.full(7, it)} for it in numbers)
        write(folder / name, {"id": "int", "input_ids": "ndarray:int64"}, samples)
    return folder


@pytest.fixture
def mixed(folder):
    def open_mixed(phases, batch_size=8, state=None, ramp=False, **options):
        dataset = StreamingDataset(
            streams=[Stream(local=folder / name, name=name) for name in ["early", "late"]],
            mixture=Mixture(phases, ramp=ramp),
            batch_size=batch_size,
            shuffle=True,
            num_canonical_nodes=2,
            **options,
        )
        if state:
            dataset.load_state_dict(state)
        return dataset

    return open_mixed


def sorting(window):
    return {"bucket": window, "pad": {"input_ids": Pad()}}


def read(dataset, count=None, **options):
    """Each step's rows, as the id that each begins with, and the state after them."""
    batches = dataset.batches(**options)
    steps = [[int(row[0]) for row in batch["input_ids"]] for batch in islice(batches, count)]
    return steps, json.loads(json.dumps(batches.state_dict()))


def ids(samples):
    return [sample["id"] for sample in samples]


def late_shares(steps):
    return [np.mean(np.array(step) >= SIZE) for step in steps]


def switch(at, steps):
    return [0] * at + [1] * (steps - at)


@pytest.mark.parametrize("ramp", [False, True])
def test_in_an_unchanged_run_all_units_are_positions(mixed, ramp):
    keys = {"0 tokens": EARLY, "10 steps": EVEN, 150: [1, 3], "3.99k tokens": LATE}
    positions = {0: EARLY, 80: EVEN, 150: [1, 3], 250: LATE}
    expected, _ = read(mixed(positions, ramp=ramp), **PACKED)
    first, state = read(mixed(keys, ramp=ramp), 13, **PACKED)
    assert first + read(mixed(keys, 8, state, ramp), **PACKED)[0] == expected
    assert ids(mixed({0: EARLY, "10 steps": LATE}, ramp=ramp)) == ids(
        mixed({0: EARLY, 80: LATE}, ramp=ramp)
    )


@pytest.mark.parametrize("method", ["random", "per_stream"])
@pytest.mark.parametrize("options", [{"steps": 40}, PACKED], ids=["plain", "packed"])
def test_steps_hold_through_other_batch_sizes_and_skips(mixed, method, options):
    phases, order = {0: EARLY, "20 steps": LATE}, {"batching_method": method, "epoch_size": 100}
    steps, state = [], None
    for batch_size, skipped, count in [(8, 0, 5), (16, 0, 6), (4, 12, 4), (8, 0, 10), (4, 3, 15)]:
        dataset = mixed(phases, batch_size, state, **order)
        if skipped:
            dataset.skip_steps(skipped)
        more, state = read(dataset, count, **options)
        steps += more
    assert late_shares(steps) == switch(20, 40)
    dataset = mixed(phases, 8, state, **order)
    looked_up = [dataset.samples_at(step, **options) for step in range(40)]
    assert late_shares(looked_up) == switch(20, 40)
    assert all(set(step) <= set(found) for step, found in zip(steps, looked_up, strict=True))


def test_tokens_hold_through_another_length_and_batch_size(mixed):
    phases = {0: EARLY, "3200 tokens": LATE}
    first, state = read(mixed(phases), 5, **PACKED)
    second, state = read(mixed(phases, 4, state), 10, pack=Pack(32), steps=40)
    third, state = read(mixed(phases, 16, state), pack=Pack(8), steps=40)
    # 640 and 1,280 tokens leave 1,280, which are ten steps of 128.
    assert late_shares(first + second + third) == switch(25, 40)
    assert late_shares(read(mixed(phases, 8, state), pack=Pack(16), steps=41)[0]) == [1]


def test_a_ramp_goes_on_from_its_shares_to_the_keys_new_position(mixed):
    phases = {0: EARLY, "40 steps": LATE}
    first, state = read(mixed(phases, 100, ramp=True), 20, steps=40)
    second, _ = read(mixed(phases, 400, state, ramp=True), steps=40)
    assert late_shares(first + second) == pytest.approx((np.arange(40) + 0.5) / 40, abs=0.03)


@pytest.mark.parametrize("seed", range(12))
def test_no_change_of_batches_is_taken_for_a_change_of_the_past(mixed, seed):
    rng = random.Random(seed)
    packs, has_bucket = seed % 2, seed % 4 > 1
    phases = {0: EARLY, "9 steps": EVEN, 200: [3, 1], "30 steps": LATE}
    phases |= {"2500 tokens": [1, 5]} if packs else {}
    options = {"steps": 50, "drop_last": rng.random() < 0.5}
    options |= ({"bucket": 3} if packs else sorting(3)) if has_bucket else {}
    steps, state = [], None
    for _ in range(7):
        dataset = mixed(phases, rng.choice([4, 8, 16]), state, ramp=True, epoch_size=90)
        if rng.random() < 0.3:
            dataset.skip_steps(rng.randint(1, 9))
        if packs:
            options["pack"] = Pack(16 if has_bucket else rng.choice([8, 16, 24]))
        more, state = read(dataset, rng.randint(1, 7), **options)
        steps += more
    dataset = mixed(phases, 8, state, ramp=True, epoch_size=90)
    for step, rows in enumerate(steps):
        assert set(rows) <= set(dataset.samples_at(step, **options))


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_short_batch_at_an_epochs_end_is_a_step_unless_it_is_dropped(mixed, drop_last):
    phases = {0: EARLY, "20 steps": LATE}
    first, state = read(mixed(phases, epoch_size=80), 3, steps=30)
    dataset = mixed(phases, 12, state, epoch_size=80)
    ahead = [dataset.samples_at(step, drop_last=drop_last) for step in range(3, 30)]
    second, _ = read(dataset, steps=30, drop_last=drop_last)
    assert late_shares(first + second) == switch(20, 30)
    assert ahead == second


def test_steps_count_from_the_runs_start_after_a_look_at_the_data(mixed):
    phases = {0: EARLY, "20 steps": LATE}
    dataset = mixed(phases, epoch_size=64)
    list(dataset)
    first, state = read(dataset, 22, steps=30)
    second, _ = read(mixed(phases, 8, state, epoch_size=64), steps=30)
    assert late_shares(first + second) == switch(20, 30)


def test_the_batch_size_may_change_between_a_skip_and_the_first_step(mixed):
    phases = {0: EARLY, "4 steps": LATE}
    dataset = mixed(phases)
    dataset.skip_steps(6)
    first, state = read(mixed(phases, 4, dataset.state_dict(0, False)), 2, steps=9)
    second, _ = read(mixed(phases, 16, state), steps=9)
    assert late_shares(first + second) == switch(4, 9)


def test_the_batch_size_may_change_where_a_bucket_has_read_beyond_such_a_skip(mixed):
    phases, options = {0: EARLY, "11 steps": LATE}, sorting(3)
    dataset = mixed(phases, 16)
    dataset.skip_steps(5)
    _, state = read(dataset, 0, steps=20, **options)
    dataset = mixed(phases, 4, state)
    _, state = read(dataset, 1, steps=20, **options)
    expected, _ = read(dataset, steps=20, **options)
    assert read(mixed(phases, 4, state), steps=20, **options)[0] == expected


def test_a_buckets_window_is_remembered_between_epochs(mixed):
    phases, options = {0: EARLY, "60 steps": LATE}, sorting(5)
    _, state = read(mixed(phases, ramp=True, epoch_size=160), 6, **options)
    dataset = mixed(phases, 4, state, ramp=True, epoch_size=160)
    read(dataset, **options)
    dataset.set_epoch(1)
    resumed = mixed(phases, 4, dataset.state_dict(0, False), ramp=True, epoch_size=160)
    assert read(resumed, **options)[0] == read(dataset, **options)[0]


@pytest.mark.parametrize("key", ["20 steps", "3200 tokens"])
def test_a_key_that_is_added_later_may_leave_out_the_past(mixed, key):
    first, state = read(mixed({0: EARLY}), 5, **PACKED)
    second, state = read(mixed({key: LATE}, 4, state), 5, pack=Pack(32), steps=40)
    third, _ = read(mixed({key: LATE}, 16, state), pack=Pack(12), steps=40)
    assert late_shares(first + second + third) == switch(20, 40)
    with pytest.raises(ValueError, match="past has changed, since at position 16"):
        mixed({0: EARLY, "2 steps": LATE}, 4, state)


def test_a_key_may_be_added_to_a_released_state(tmp_path, monkeypatch):
    release = Path(__file__).parents[2] / "compat/release-2"
    for name in ["first", "second"]:
        shutil.copytree(release / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    state = json.loads((release / "runs/steered-mixture.json").read_text())[0]["state"]
    dataset = StreamingDataset(
        streams=[Stream(local=name, name=name) for name in ["first", "second"]],
        mixture=Mixture({"120 steps": EARLY, "130 steps": LATE}),
        shuffle=True,
        shuffle_block_size=40,
        batch_size=6,
        columns=["id"],
        with_ids=True,
    )
    with pytest.warns(UserWarning, match="overrule it until its next key"):
        dataset.load_state_dict(state)
    streams = [batch["stream_id"].mean() for batch in dataset.batches(steps=140)]
    assert streams[120 - state["step"] :] == switch(10, 20)


def test_weights_that_were_set_hold_until_the_key_wherever_it_moves(mixed):
    phases = {0: EVEN, "20 steps": LATE}
    dataset = mixed(phases, ramp=True)
    dataset.set_weights(EARLY, at_sample=0)
    first, state = read(dataset, 5, **PACKED)
    second, _ = read(mixed(phases, 16, state, ramp=True), **PACKED)
    assert late_shares(first + second) == switch(20, 40)


def test_one_ranks_state_serves_all_after_a_change(mixed):
    phases, longer = {0: EARLY, "3k tokens": LATE}, {"pack": Pack(24), "steps": 40}
    _, state = read(mixed(phases, ramp=True), 5, **PACKED)
    expected, _ = read(mixed(phases, 4, state, ramp=True), **longer)
    rank = {"rank": 1, "world_size": 2, "ranks_per_node": 2}
    _, state = read(mixed(phases, 2, state, ramp=True, **rank), 10, **longer)
    assert read(mixed(phases, 4, state, ramp=True), **longer)[0] == expected[10:]


@pytest.mark.parametrize("kind", [StreamingDataLoader, StatefulDataLoader])
def test_a_loaders_workers_follow_the_keys(mixed, kind):
    def loader_of(batch_size, state=None):
        dataset = mixed({0: EARLY, "20 steps": LATE}, batch_size, state, epoch_size=80)
        return kind(dataset, batch_size=batch_size, num_workers=2, collate_fn=ids)

    _, state = read(mixed({0: EARLY, "20 steps": LATE}, epoch_size=80), 4)
    loader = loader_of(12, state)
    steps = list(islice(loader, 2))
    resumed = loader_of(12)
    resumed.load_state_dict(loader.state_dict())
    steps += joined(resumed for _ in range(3))
    assert late_shares(steps) == switch(16, 18)


def test_tokens_need_pack(mixed):
    dataset = mixed({0: EARLY, "1b tokens": LATE})
    for begin in [
        lambda: next(iter(dataset)),
        lambda: next(dataset.batches()),
        lambda: next(dataset.batches(where="id > 3", steps=5)),
        lambda: dataset.samples_at(0),
    ]:
        with pytest.raises(ValueError, match="at 1000000000 tokens, but only packed rows"):
            begin()


@pytest.mark.parametrize(
    ("phases", "message"),
    [
        ({0: EVEN, "3 epochs": LATE}, '"900b tokens", but one is "3 epochs"'),
        ({0: EVEN, 0.5: LATE}, 'but one is "0.5"'),
        ({0: EVEN, "1k steps": LATE, "1000 steps": LATE}, "at one position: 1000 steps"),
        ({0: EVEN, "10000t steps": LATE}, r"below 2\*\*53"),
        ({"5 steps": EVEN}, "first phase is at 5 steps"),
    ],
)
def test_keys_that_make_no_sense_are_refused(mixed, phases, message):
    with pytest.raises(ValueError, match=message):
        next(iter(mixed(phases)))


def test_a_job_file_and_the_commands_agree(mds, folder):
    streams = {name: {"local": str(folder / name)} for name in ["early", "late"]}
    job = {"streams": streams, "batch_size": 10, "mixture": {"phases": {0: EARLY}}}
    job["mixture"]["phases"]["20 steps"] = LATE
    mds.put("job.json", json.dumps(job))
    steps, _ = read(StreamingDataset.from_config(mds.folder / "job.json"))
    assert late_shares(steps) == switch(20, 60)
    traced = mds("trace --config job.json --step 0..60 --ids").splitlines()
    assert [json.loads(line)["id"] for line in traced] == joined(steps)
    assert "late: 1.33 epochs" in mds("plan --config job.json --epochs 1")

    job["mixture"]["phases"] = {0: EARLY, "800 tokens": LATE}
    mds.put("job.json", json.dumps(job | {"pack": {"length": 16}}))
    traced = map(json.loads, mds("trace --config job.json --step 4..6 --ids").splitlines())
    assert {(piece["step"], piece["id"] >= SIZE) for piece in traced} == {(4, False), (5, True)}
