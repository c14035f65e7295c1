"""Batches that Rust gathers, and the loader that takes them by itself."""

import os
import threading
from decimal import Decimal
from itertools import islice
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from mds_streaming import CSVWriter, MDSWriter, Pad, Stream, StreamingDataLoader, StreamingDataset
from mds_streaming.encodings import Int, _encodings
from support import ALL, batch_ids, sample, size_on_disk, wait_until, write_numbers

DTYPES = ["uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"]
DTYPES += ["float16", "float32", "float64"]


def dataset_of(folder, columns, samples, **options):
    with MDSWriter(out=folder, columns=columns, size_limit=2000) as writer:
        for it in samples:
            writer.write(it)
    return StreamingDataset(local=folder, **{"batch_size": 3, **options})


@pytest.fixture
def ragged(tmp_path):
    samples = [{"t": np.arange(1, n + 1, dtype=np.uint16), "n": n} for n in [2, 5, 1]]
    return dataset_of(tmp_path, {"t": "ndarray:uint16", "n": "int"}, samples)


def only(batches):
    (batch,) = batches
    return {name: (str(array.dtype), array.tolist()) for name, array in batch.items()}


@pytest.mark.parametrize("threads", [1, 3])
def test_the_order_and_the_checkpoints_are_those_of_iteration(numbers, threads):
    options = {"local": numbers, "batch_size": 4, "shuffle": True, "rank": 1, "world_size": 2}
    ours, plain = (StreamingDataset(**options, ranks_per_node=2) for _ in range(2))
    for _ in range(2):
        expected, batches, states = list(plain), ours.batches(threads=threads), []
        for step in range(0, 50, 4):
            states.append(batches.state_dict())
            assert states[-1] == plain.state_dict(2 * step, True)
            batch = next(batches)
            assert list(map(sample, batch["id"].tolist())) == expected[step : step + 4]
            assert batch["text"] == [it["text"] for it in expected[step : step + 4]]
        assert list(batches) == []
    for step, state in enumerate(states):
        ours.load_state_dict(state)
        assert batch_ids(ours.batches()) == [it["id"] for it in expected[4 * step :]]
    assert batch_ids(ours.batches(drop_last=True)) == [it["id"] for it in plain][:48]


def test_padding_flattening_and_casting(ragged):
    pad = {"t": Pad(value=-1, max_length=4, multiple_of=2)}
    assert only(ragged.batches(pad=pad, dtypes={"t": torch.int64, "attention_mask": np.uint8})) == {
        "attention_mask": ("uint8", [[1, 1, 0, 0], [1, 1, 1, 1], [1, 0, 0, 0]]),
        "n": ("int64", [2, 5, 1]),
        "t": ("int64", [[1, 2, -1, -1], [1, 2, 3, 4], [1, -1, -1, -1]]),
    }
    batches = ragged.batches(columns=["t"], pad={"t": Pad(multiple_of=4, mask=None)})
    assert [{name: it.shape for name, it in batch.items()} for batch in batches] == [{"t": (3, 8)}]
    assert only(ragged.batches(columns=["t"], flat=["t"], tensors="torch")) == {
        "t": ("torch.uint16", [1, 2, 1, 2, 3, 4, 5, 1]),
        "t_offsets": ("torch.int64", [0, 2, 7, 8]),
    }


def test_columns_of_equal_lengths_share_a_mask_and_rows_keep_their_other_axes(tmp_path):
    samples = [{"a": np.ones((n, 2), np.float32), "b": np.full(n, 7)} for n in [1, 2]]
    dataset = dataset_of(tmp_path, {"a": "ndarray", "b": "ndarray"}, samples)
    assert only(dataset.batches(pad={"a": Pad(0.5), "b": Pad(-100)})) == {
        "a": ("float32", [[[1, 1], [0.5, 0.5]], [[1, 1], [1, 1]]]),
        "attention_mask": ("int64", [[1, 0], [1, 1]]),
        "b": ("int64", [[7, -100], [7, 7]]),
    }


@pytest.mark.parametrize("source", DTYPES)
def test_a_cast_gives_numpys_result_or_refuses(tmp_path, source):
    limits = np.finfo(source) if "float" in source else np.iinfo(source)
    values = np.array([0, 100, 0.5, limits.max, limits.min], object).astype(source)
    samples = [{"v": value} for value in values]
    dataset = dataset_of(tmp_path, {"v": source}, samples, batch_size=1)
    for target, (step, value) in ((it, case) for it in DTYPES for case in enumerate(values)):
        dataset.load_state_dict({"epoch": 0, "sample_in_epoch": step, "shuffle_seed": 0})
        with np.errstate(all="ignore"):
            expected = value.astype(target)
        batches = dataset.batches(dtypes={"v": target})
        if np.isfinite(expected) if "float" in target else expected.item() == value.item():
            assert next(batches)["v"].tobytes() == expected.tobytes()
        else:
            with pytest.raises(ValueError, match=f"sample {step}.*{target} can't hold"):
                next(batches)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, r'shard.00000.mds: sample 1: column "t" has the shape \[5\].*padded or flattened'),
        ({"pad": {"t": Pad(-1)}}, "uint16 can't hold the number -1"),
        ({"pad": {"t": Pad(mask="n")}}, 'two values named "n"'),
        ({"pad": {"t": Pad(max_length=5, multiple_of=2)}}, "a positive multiple"),
        ({"flat": ["t", "n"]}, "holds no arrays"),
        ({"flat": ["t"], "pad": {"t": Pad()}}, "but not both"),
        ({"flat": ["t"], "dtypes": {"x": "int8"}}, '"x" can\'t be padded, flattened or cast'),
        ({"columns": ["x"]}, 'no column "x"'),
        ({"prefetch": 0}, "`prefetch` must be from 1"),
        ({"device": "tpu"}, "`device` must be like"),
        ({"tensors": "dlpack"}, "`tensors` must be one of"),
    ],
)
def test_what_cannot_be_batched_is_refused(ragged, options, cause):
    with pytest.raises(ValueError, match=cause):
        list(ragged.batches(**options))


def test_other_columns_are_not_touched(tmp_path):
    samples = [{"id": n, "broken": b"\xff", "unsafe": b"", "d": Decimal(n)} for n in range(3)]
    columns = {"id": "int", "broken": "str", "unsafe": "pkl", "d": "str_decimal"}
    dataset = dataset_of(tmp_path, columns, samples, allow_unsafe_types=True)
    assert [batch["d"] for batch in dataset.batches(columns=["d"])] == [[0, 1, 2]]
    dataset = StreamingDataset(local=tmp_path, columns=["id"], batch_size=3)
    assert list(dataset) == [{"id": n} for n in range(3)]
    assert only(dataset.batches()) == {"id": ("int64", [0, 1, 2])}
    with pytest.raises(ValueError, match='opened without the column "unsafe"'):
        dataset.batches(columns=["unsafe"])
    with pytest.raises(ValueError, match='has no column "x"'):
        StreamingDataset(local=tmp_path, columns=["x"])


def test_a_text_format_is_batched_too(tmp_path):
    with CSVWriter(out=tmp_path, columns={"a": "float", "b": "str"}) as writer:
        writer.write({"a": 0.5, "b": "x"})
    (batch,) = StreamingDataset(local=tmp_path, batch_size=2).batches()
    assert (batch["a"].tolist(), batch["b"]) == ([0.5], ["x"])


def test_no_override_or_codec_is_skipped(numbers):
    class Negating(Int):
        def decode(self, data):
            return -super().decode(data)

    class Changing(StreamingDataset):
        def __iter__(self):
            yield from ALL

    with mock.patch.dict(_encodings, int=Negating):
        assert next(StreamingDataset(local=numbers, batch_size=3).batches())["id"] == [0, -1, -2]
    with pytest.raises(TypeError, match="would skip the `__iter__`"):
        Changing(local=numbers, batch_size=3).batches()


def test_batches_that_are_kept_stay_as_they_were(tmp_path):
    samples = [{"t": np.full(5000, n)} for n in range(60)]
    kept = list(dataset_of(tmp_path, {"t": "ndarray:int64"}, samples).batches(prefetch=1))
    kept[0]["t"][0] += 100
    assert np.concatenate([it["t"][:, -1] for it in kept]).tolist() == [100, *range(1, 60)]


def test_an_error_comes_in_its_turn_and_abandoned_threads_end(numbers):
    os.remove(f"{numbers}/shard.00003.mds")
    dataset, seen = StreamingDataset(local=numbers, batch_size=1), []
    threads = len(os.listdir("/proc/self/task"))
    with pytest.raises(FileNotFoundError, match=r"shard.00003.mds"):
        seen.extend(dataset.batches())
    assert batch_ids(seen) == ALL[: dataset.sample_offset_per_shard[3]]
    for _ in range(5):
        next(dataset.batches())
    wait_until(lambda: len(os.listdir("/proc/self/task")) <= max(threads, threading.active_count()))


def test_a_remote_under_a_limit(served, open_served, cache):
    write_numbers(served.root, 600, compression="zstd")
    limit = (served.root / "index.json").stat().st_size + 6000
    dataset = open_served(cache_limit=limit, batch_size=4, shuffle=True, shuffle_block_size=30)
    assert sorted(batch_ids(dataset.batches())) == list(range(600))
    assert size_on_disk(cache) <= limit


def run_loader(kind, make_dataset, epochs=2, **options):
    """Its batches in full, torch's generator afterwards, and whether Rust gathered them."""
    dataset = make_dataset()
    torch.manual_seed(0)
    loader = kind(dataset, **{"batch_size": dataset.batch_size, **options})
    with mock.patch.object(dataset, "batches", wraps=dataset.batches) as gathering:
        batches = [batch for _ in range(epochs) for batch in loader]
    return repr(batches), torch.rand(1).item(), gathering.called


@pytest.mark.parametrize("method", ["random", "stratified", "per_stream", "device_per_stream"])
@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 2, "drop_last": True}, {"num_workers": 2, "persistent_workers": True}],
)
@pytest.mark.filterwarnings("ignore")
def test_the_loader_agrees_with_default_collation(tmp_path, method, options):
    dtypes = [name for name in DTYPES if name != "uint64"]  # torch can't collate those.
    columns = {name: name for name in [*dtypes, "int", "str", "bytes", "ndarray:int16"]}
    plain = {"int": 1, "str": "é", "bytes": b"b"}
    for part, count in [("a", 23), ("b", 38)]:
        samples = [
            {name: np.dtype(name).type(n) for name in dtypes}
            | {name: value * n for name, value in plain.items()}
            | {"ndarray:int16": np.full((2, 3), n, np.int16)}
            for n in range(count)
        ]
        dataset_of(tmp_path / part, columns, samples)

    def make():
        streams = [Stream(local=tmp_path / part) for part in "ab"]
        place = {"rank": 1, "world_size": 2, "ranks_per_node": 2, "batching_method": method}
        return StreamingDataset(streams=streams, batch_size=4, shuffle=True, **place)

    *ours, has_gathered = run_loader(StreamingDataLoader, make, **options)
    assert has_gathered and ours == list(run_loader(DataLoader, make, **options)[:2])


@pytest.mark.parametrize(
    ("encoding", "options"),
    [
        ("json", {}),
        ("int", {"batch_size": 2}),
        ("int", {"collate_fn": list}),
        ("int", {"worker_init_fn": id, "num_workers": 1}),
    ],
)
def test_the_loader_takes_the_ordinary_path_where_the_result_could_differ(
    tmp_path, encoding, options
):
    dataset_of(tmp_path, {"a": encoding}, [{"a": n} for n in range(7)])
    make = lambda: StreamingDataset(local=tmp_path, batch_size=3)  # noqa: E731
    assert run_loader(StreamingDataLoader, make, **options) == run_loader(
        DataLoader, make, **options
    )


def test_the_loaders_state_counts_what_was_received(numbers):
    loader = StreamingDataLoader(StreamingDataset(local=numbers, batch_size=4), batch_size=4)
    assert batch_ids(islice(loader, 3)) == ALL[:12]
    loader.load_state_dict(loader.state_dict())
    assert batch_ids(loader) == ALL[12:]


def test_one_of_several_workers_has_no_state_of_the_rank(numbers):
    dataset = StreamingDataset(local=numbers, batch_size=4)

    class States(torch.utils.data.IterableDataset):
        def __iter__(self):
            yield dataset.batches().state_dict()

    with pytest.raises(TypeError, match="one of several workers"):
        list(torch.utils.data.DataLoader(States(), None, num_workers=2))


def test_a_state_that_comes_too_late_for_the_batches_is_warned_of(numbers):
    dataset = StreamingDataset(local=numbers, batch_size=10)
    batches = dataset.batches()
    dataset.load_state_dict(dataset.state_dict(50, True))
    with pytest.warns(UserWarning, match="Load it first"):
        assert next(batches)["id"][0] == 0
    with pytest.raises(TypeError, match="`columns` must be a list"):
        dataset.batches(columns="id")
