"""Looking steps up, skipping them, an order of one's own, job files and `mds trace`."""

import json
from itertools import islice

import numpy as np
import pytest

from documents import END, gpt2, open_rank, paragraphs, write_ids, write_texts
from mds_streaming import Mixture, Pack, Pad, Stream, StreamingDataLoader, StreamingDataset
from mds_streaming.transforms import Tokenize
from support import batch_ids, ids, joined, sample, write_numbers

ORDERS = {
    "plain": {},
    "shuffled": {"shuffle": True},
    "sampled": {"shuffle": True, "epoch_size": 150},
    "stratified": {"shuffle": True, "batching_method": "stratified"},
    "per_stream": {"shuffle": True, "batching_method": "per_stream"},
    "device_per_stream": {"shuffle": True, "batching_method": "device_per_stream"},
    "mixture": {"shuffle": True, "mixture": Mixture({0: [1, 1], 100: [1, 5]})},
    "listed": {"order": [*range(199, 90, -1), 7, 7, 7]},
}


@pytest.fixture
def opened(tmp_path):
    write_numbers(tmp_path / "a", 130)
    write_numbers(tmp_path / "b", 75, 130)

    def open_as(rank=0, ranks=1, **options):
        streams = [Stream(local=tmp_path / name, name=name) for name in "ab"]
        place = {"rank": rank, "world_size": ranks, "ranks_per_node": min(ranks, 2)}
        return StreamingDataset(streams=streams, batch_size=4, **place, **options)

    return open_as


def epochs_of(dataset, count):
    return [batch["id"].tolist() for _ in range(count) for batch in dataset.batches()]


@pytest.mark.parametrize("order", ORDERS)
def test_samples_at_gives_what_the_ranks_read(opened, order):
    by_rank = [epochs_of(opened(rank, 4, **ORDERS[order]), 1) for rank in range(4)]
    dataset = opened(3, 4, **ORDERS[order])
    for step, batches in enumerate(zip(*by_rank, strict=False)):
        assert dataset.samples_at(step) == joined(batches)
    steps = max(map(len, by_rank))
    assert dataset.samples_at(2 * steps + 1) == dataset.samples_at(1, epoch=2)
    dataset.set_epoch(2)
    assert dataset.samples_at(1, epoch=2)[-4:] == epochs_of(dataset, 1)[1]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("skipped", [0, 3, 73])
def test_skipped_steps_are_left_out_and_states_say_so(opened, order, skipped):
    unbroken = epochs_of(opened(**ORDERS[order]), 4)
    dataset = opened(**ORDERS[order])
    earlier = opened(**ORDERS[order]).batches()
    list(islice(earlier, 5))
    dataset.load_state_dict(earlier.state_dict())
    dataset.skip_steps(skipped)
    loader = StreamingDataLoader(dataset, batch_size=4, num_workers=2)
    at_once = json.loads(json.dumps(loader.state_dict()))
    assert batch_ids(islice(loader, 2)) == joined(unbroken[5 + skipped :][:2])
    for state, done in [(at_once, 0), (loader.state_dict(), 2)]:
        resumed = opened(**ORDERS[order])
        resumed.load_state_dict(state)
        assert ids(islice(resumed, 4)) == unbroken[5 + skipped + done]


def test_a_trainers_own_count_knows_nothing_of_skipped_steps(opened):
    dataset = opened()
    dataset.skip_steps(10)
    assert ids(islice(dataset, 8)) == list(range(40, 48))
    dataset.load_state_dict(dataset.state_dict(8, from_beginning=True))
    assert ids(islice(dataset, 4)) == list(range(48, 52))
    assert dataset.state_dict(12, from_beginning=True)["sample_in_epoch"] == 52


KINDS = {
    "concat": {"pack": Pack(32)},
    "best_fit": {"pack": Pack(32, method="best_fit"), "count": False},
    "bucket": {"pad": {"input_ids": Pad()}, "bucket": 4},
    "mixture": {"pack": Pack(32)},
}


@pytest.fixture(params=KINDS)
def lanes(request, tmp_path):
    """Opens a rank of two, and gives the options of its batches."""
    folder = write_ids(tmp_path / "tokens")
    mixture = Mixture({0: [1]}) if request.param == "mixture" else None

    def open_as(rank):
        return open_rank(folder, 4, rank, 2, shuffle=True, with_ids=True, mixture=mixture)

    return open_as, KINDS[request.param] | {"steps": 40}


def pieces_in(batch):
    starts = batch["cu_seq_lens"][:-1] if "cu_seq_lens" in batch else slice(None)
    return [number for number in batch["sample_id"].ravel()[starts].tolist() if number >= 0]


def test_packed_steps_are_replayed_from_the_beginning_or_a_state(lanes):
    open_as, options = lanes
    by_rank = [list(map(pieces_in, open_as(rank).batches(**options))) for rank in range(2)]
    expected = [first + second for first, second in zip(*by_rank, strict=True)]
    for step in [0, 5, 39]:
        assert open_as(1).samples_at(step, **options) == expected[step]
    states = []
    for dataset in [open_as(0), open_as(1)]:
        batches = dataset.batches(**options)
        list(islice(batches, 30))
        states.append(batches.state_dict())
    assert dataset.samples_at(33) == expected[33]
    resumed = open_as(0)
    resumed.load_state_dict(states)
    assert resumed.samples_at(31, **options) == expected[31]
    with pytest.raises(ValueError, match="packed, bucketed or filtered"):
        resumed.samples_at(31)


def test_a_replay_from_a_state_reads_nothing_before_it(lanes):
    open_as, options = lanes
    options |= {"steps": 1000, "count": False, "threads": 1}
    states = []
    for dataset in [open_as(0), open_as(1)]:
        batches = dataset.batches(**options)
        list(islice(batches, 990))
        states.append(batches.state_dict())
    resumed = open_as(0)
    resumed.load_state_dict(states)
    from_beginning = open_as(0)
    assert resumed.samples_at(995, **options) == from_beginning.samples_at(995, **options)
    assert resumed.stats()["samples"] < from_beginning.stats()["samples"] / 4


def test_packed_steps_are_skipped_and_dont_count(lanes):
    open_as, options = lanes
    unbroken = list(map(pieces_in, open_as(1).batches(**options | {"steps": 65})))
    dataset = open_as(1)
    read = list(map(pieces_in, islice(dataset.batches(**options), 5)))
    dataset.skip_steps(25)
    resumed = open_as(1)
    resumed.load_state_dict(json.loads(json.dumps(dataset.state_dict(0, False))))
    for goes_on in [dataset, resumed]:
        assert (
            read + list(map(pieces_in, goes_on.batches(**options))) == unbroken[:5] + unbroken[30:]
        )


def test_an_order_of_ones_own_is_dealt_out_and_resumed(opened):
    order = np.random.default_rng(0).permutation(205)[:120].tolist()
    by_rank = [ids(opened(rank, 2, order=order)) for rank in range(2)]
    assert by_rank == [order[0::2], order[1::2]]
    loader = StreamingDataLoader(opened(order=order), batch_size=4, num_workers=3)
    assert batch_ids(islice(loader, 6)) == order[:24]
    resumed = opened(1, 2, order=order)
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed) == order[25::2]
    with pytest.raises(ValueError, match="can't give the same order"):
        opened(order=order[::-1]).load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": [205]}, "205"),
        ({"order": [-1]}, "count from 0"),
        ({"order": []}, "order"),
        ({"order": [0.5]}, "list of ids"),
        ({"order": [1], "shuffle": True}, "shuffle"),
        ({"order": [1], "epoch_size": 9}, "epoch_size"),
    ],
)
def test_an_order_that_makes_no_sense_is_refused(opened, options, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        opened(**options)


def test_an_order_of_ones_own_is_fetched_ahead_and_evicted(served, open_served):
    write_numbers(served.root, 4000, size_limit=3100)
    order = list(range(3999, 999, -1))
    dataset = open_served(order=order, cache_limit="40kb")
    assert ids(dataset) == order
    assert len(served.shard_gets()) <= 32 and dataset.stats()["evictions"] > 15


JOB = """
streams:
  a: {local: a}
  b: {local: b}
mixture:
  phases:
    0: {a: 1, b: 1}
    100: [1, 5]
shuffle: true
global_batch_size: 16
nodes: 2
ranks: 2
"""


def traced(mds, flags):
    return [json.loads(line) for line in mds(f"trace {flags}").splitlines()]


def test_one_job_file_serves_the_data_set_and_trace(mds, opened, monkeypatch):
    monkeypatch.chdir(mds.folder)
    dataset = StreamingDataset.from_config(
        mds.put("job.yaml", JOB), rank=1, world_size=4, ranks_per_node=2
    )
    assert dataset.batch_size == 4
    assert ids(dataset) == ids(opened(1, 4, **ORDERS["mixture"]))
    lines = traced(mds, "--config job.yaml --step 0..26")
    assert [line["id"] for line in lines] == joined(map(dataset.samples_at, range(26)))
    last = lines[-1]
    stream = "a" if last["id"] < 130 else "b"
    assert last == {
        **last,
        "step": 25,
        "epoch": 1,
        "rank": 3,
        "stream": stream,
        "id_in_stream": last["id"] % 130,
        "sample": sample(last["id"]),
    }
    came = [line for line in lines if line["id"] == 150]
    assert len(came) > 2
    assert traced(mds, "--config job.yaml --sample 150 --epochs 2") == came
    assert traced(mds, "--config job.yaml --sample 150 --step 0..26") == came


def test_trace_takes_the_seed_and_the_weights_from_a_state(mds, opened):
    dataset = opened(0, 4, shuffle_seed=5, **ORDERS["mixture"])
    dataset.set_weights({"a": 1}, at_sample=160)
    dataset.set_epoch(1)
    mds.put("state.json", json.dumps(dataset.state_dict(0, False)))
    lines = traced(mds, f"--config {mds.put('job.yaml', JOB)} --state state.json --step 12 --ids")
    assert [line["id"] for line in lines] == dataset.samples_at(12)
    assert {line["stream"] for line in lines} == {"a"} and "sample" not in lines[0]


def test_trace_of_a_bucket_reads_no_shard_for_ids(mds, served, open_served):
    write_numbers(served.root, 300, compression="zstd")
    flags = f"{served.url} --batch-size 6 --shuffle --step 20"
    expected = open_served(batch_size=6, shuffle=True).samples_at(20)
    assert [line["id"] for line in traced(mds, f"{flags} --ids")] == expected
    assert not served.shard_gets()
    assert [line["sample"] for line in traced(mds, flags)] == list(map(sample, expected))
    assert (
        mds.run(f"trace {served.url} --batch-size 6 --sample 300") == 1 and "no sample" in mds.told
    )


def test_trace_packs_as_the_job_did(mds):
    folder = write_texts(mds.folder / "texts", paragraphs())
    options = {
        "transforms": {"text": Tokenize(gpt2(), eos_text=END)},
        "pack": Pack(256),
        "steps": 9,
    }
    batches = open_rank(folder, shuffle=True, with_ids=True).batches(**options)
    list(islice(batches, 4))
    mds.put("state.json", json.dumps(batches.state_dict()))
    expected = list(map(pieces_in, batches))[-1]
    job = {"local": folder, "shuffle": True, "batch_size": 4, "pack": {"length": 256}}
    mds.put("job.json", json.dumps(job | {"tokenize": {"tokenizer": gpt2(), "eos_text": END}}))
    as_flags = f"texts --batch-size 4 --shuffle --pack 256 --tokenizer {gpt2()} --eos-text '{END}'"
    for flags in ["--config job.json", "--config job.json --state state.json", as_flags]:
        assert [line["id"] for line in traced(mds, f"{flags} --step 8")] == expected
    found = traced(mds, f"--config job.json --step 5..9 --sample {expected[0]}")
    assert found[-1]["step"] == 8
    assert mds.run("trace --config job.json --state state.json --where id>3 --step 8") == 1
    assert "use `samples_at` in Python" in mds.told
    job["pack"] = {"length": 9, "method": "best_fit"}
    mds.put("job.json", json.dumps(job | {"tokenize": {"tokenizer": gpt2(), "eos_text": END}}))
    merged = traced(mds, "--config job.json --pack 256 --step 8")
    assert merged == traced(mds, f"{as_flags} --pack-method best_fit --step 8")


def test_from_config_takes_llm_foundrys_file_or_a_dictionary(mds, opened, monkeypatch):
    monkeypatch.chdir(mds.folder)
    streams = {"a": {"local": "a", "proportion": 1}, "b": {"local": "b", "proportion": 3}}
    dataset = {"streams": streams, "shuffle": True, "shuffle_seed": "${seed}", "max_seq_len": 9}
    config = {"seed": 3, "global_train_batch_size": 4, "train_loader": {"dataset": dataset}}
    weighted = [Stream(**fields) for fields in streams.values()]
    expected = ids(StreamingDataset(streams=weighted, shuffle=True, shuffle_seed=3, batch_size=4))
    assert ids(StreamingDataset.from_config(config)) == expected
    assert ids(StreamingDataset.from_config(mds.put("job.yaml", json.dumps(config)))) == expected
    with pytest.raises(ValueError, match=r"job.yaml: `shufle`"):
        StreamingDataset.from_config(mds.put("job.yaml", "local: a\nshufle: true"))


def test_a_loop_over_epochs_is_told_that_a_skip_went_beyond_its_own(opened):
    dataset = opened()
    dataset.skip_steps(60)
    with pytest.warns(UserWarning, match="which is read instead"):
        dataset.set_epoch(0)
    assert ids(dataset)[0] == 32
    with pytest.warns(UserWarning, match="epoch 1 now comes again"):
        dataset.set_epoch(1)
