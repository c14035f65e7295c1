"""`evaluation="pad"`: equal steps on all ranks, and each real sample once."""

import numpy as np
import pytest
import torch

from mds_streaming import Bucket, Pack, Stream, StreamingDataLoader, StreamingDataset
from support import batch_ids, write_numbers


def ranks_of(folders, ranks, ranks_per_node, kind=StreamingDataset, **options):
    for rank in range(ranks):
        place = {"rank": rank, "world_size": ranks, "ranks_per_node": ranks_per_node}
        streams = [Stream(local=folder) for folder in folders]
        yield kind(streams=streams, **{"batch_size": 4, "evaluation": "pad", **place, **options})


@pytest.mark.parametrize("method", ["random", "per_stream"])
@pytest.mark.parametrize("sizes", [(33,), (1,), (24, 2, 51)])
@pytest.mark.parametrize(("ranks", "ranks_per_node"), [(1, 1), (2, 2), (6, 2)])
def test_all_ranks_get_equal_full_batches_and_each_sample_is_real_once(
    tmp_path, method, sizes, ranks, ranks_per_node
):
    folders = [
        write_numbers(tmp_path / str(size), size, 100 * stream) for stream, size in enumerate(sizes)
    ]
    real = []
    streams_by_rank = []
    options = {"batching_method": method, "shuffle": ranks < 6}
    for dataset in ranks_of(folders, ranks, ranks_per_node, **options):
        samples = [(sample["id"], sample["is_padding"]) for sample in dataset]
        dataset.set_epoch(0)
        batches = dataset.batches()
        run = [(batch, batches.state_dict()) for batch in batches]
        ids = np.stack([batch["id"] for batch, _ in run])
        marks = np.stack([batch["is_padding"] for batch, _ in run])
        assert list(zip(ids.flat, marks.flat, strict=True)) == samples and len(dataset) == ids.size
        real += ids[~marks].tolist()
        streams_by_rank.append((ids // 100).tolist() if method == "per_stream" else len(ids))
        for step, (_, state) in enumerate(run):
            dataset.load_state_dict(state)
            rest = [
                number
                for batch in dataset.batches()
                for number in batch["id"][~batch["is_padding"]]
            ]
            assert rest == ids[step + 1 :][~marks[step + 1 :]].tolist()
    assert sorted(real) == [
        100 * stream + at for stream, size in enumerate(sizes) for at in range(size)
    ]
    assert streams_by_rank == streams_by_rank[:1] * ranks


class AsTuples(StreamingDataset):
    def __getitem__(self, at):
        return (super().__getitem__(at)["id"],)


def only_ids(samples):
    return {"id": torch.tensor([sample["id"] for sample in samples])}


@pytest.mark.parametrize(
    ("kind", "options", "keys"),
    [
        (StreamingDataset, {}, ("id", "is_padding")),
        (StreamingDataset, {"collate_fn": only_ids}, ("id", "is_padding")),
        (AsTuples, {}, (0, 1)),
    ],
)
def test_a_loaders_batches_are_marked_whatever_collates_them(tmp_path, kind, options, keys):
    real = []
    for dataset in ranks_of([write_numbers(tmp_path / "data", 33)], 2, 2, kind):
        loader = StreamingDataLoader(dataset, 4, num_workers=2, **options)
        batches = [[batch[key] for key in keys] for batch in loader]
        assert len(batches) == len(loader) == 5 and batches[0][1].dtype == torch.bool
        real += [number for ids, marks in batches for number in ids[~marks].tolist()]
    assert sorted(real) == list(range(33))


def test_uneven_ranks_are_warned_and_what_cannot_be_marked_is_refused(tmp_path):
    folders = [write_numbers(tmp_path / "data", 33)]
    with pytest.warns(UserWarning, match='one batch more.*evaluation="pad"'):
        list(next(ranks_of(folders, 2, 2, evaluation=True)))

    class Bare(StreamingDataset):
        def __getitem__(self, at):
            return at

    with pytest.raises(TypeError, match="but it is a int"):
        list(next(ranks_of(folders, 2, 2, Bare)))
    with pytest.raises(ValueError, match="needs a counted epoch"):
        next(ranks_of(folders, 2, 2)).batches(pack=Pack(8), count=False)
    with pytest.raises(ValueError, match="True, False or 'pad'"):
        next(ranks_of(folders, 2, 2, evaluation="padded"))


def test_a_sample_that_stands_in_for_a_bad_one_counts_once(numbers):
    def fail_on_tens(number):
        if number % 10 == 0:
            raise ValueError("a bad sample")
        return number

    options = {"transforms": {"id": fail_on_tens}, "on_error": "skip"}
    batches = StreamingDataset(local=numbers, batch_size=8, evaluation="pad").batches(**options)
    counted = [number for batch in batches for number in batch["id"][~batch["is_padding"]]]
    assert counted == [number for number in range(100) if number % 10]
    for size, more in [(8, {}), (1, {}), (8, {"bucket": Bucket(3, by="text")})]:
        dataset = StreamingDataset(local=numbers, batch_size=size, evaluation=True)
        batches = dataset.batches(**options, **more)
        first = [next(batches) for _ in range(3)]
        assert dataset.samples_at(0 if size > 1 else 1) == first[0]["id"].tolist()
        batches.load_state_dict(batches.state_dict())
        assert sorted(batch_ids([*first, *batches])) == counted
