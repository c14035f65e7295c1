"""A stream's own subset, and splits that never change sides."""

import json
import pickle
from itertools import islice

import pytest

from command import lines
from mds_streaming import Mixture, Split, Stream, StreamingDataset
from support import ALL, batch_ids, ids, sample, write_numbers

pytestmark = pytest.mark.filterwarnings("ignore:Shuffle block size")

TRAIN, VALIDATION = (Split(side, 0.2, seed=1) for side in ["train", "validation"])


@pytest.fixture
def folders(tmp_path):
    return [write_numbers(tmp_path / name, first=100 * at) for at, name in enumerate("abc")]


def opened(folders, subsets, **options):
    pairs = zip(folders, subsets, strict=True)
    streams = [Stream(local=folder, subset=subset, name=folder[-1]) for folder, subset in pairs]
    return StreamingDataset(streams=streams, **{"batch_size": 2, **options})


def append(mds, name, first=1000):
    mds.put("more.jsonl", lines(map(sample, range(first, first + 30))))
    mds(f"convert more.jsonl --out {name} --append")


def test_a_streams_subset_is_its_own(folders):
    held_out = ids(StreamingDataset(local=folders[1], subset=VALIDATION, batch_size=1))
    dataset = pickle.loads(pickle.dumps(opened(folders, [range(10, 15), TRAIN, None])))
    expected = [*range(10, 15), *(it for it in range(100, 300) if it not in held_out)]
    assert ids(dataset) == batch_ids(dataset.batches()) == ids(dataset[:]) == expected
    assert [dataset.original_id(at) for at in range(len(expected))] == expected
    assert dataset.samples_per_stream.tolist() == [5, 80, 100]
    shard, index = dataset.spanner[6]
    assert dataset.shards[shard][index] == sample(expected[6])
    both = opened(folders, [range(10, 15), TRAIN, None], subset=range(3, 9))
    assert ids(both) == [both.original_id(at) for at in range(6)] == expected[3:9]


def test_what_would_leak_or_has_no_meaning_is_refused(folders):
    with pytest.raises(ValueError, match=r"Stream\(subset=Split"):
        opened(folders, [None] * 3, subset=TRAIN)
    assert len(opened(folders, [None] * 3, subset=Split("train", 0.2, across_streams=True))) == 240
    with pytest.raises(ValueError, match="stream 1: the split has `samples=101`"):
        opened(folders, [None, Split("train", 0.2, samples=101), None])
    with pytest.raises(ValueError, match="give those to its base"):
        side = Stream(local=folders[1], subset=range(5))
        StreamingDataset(streams=[Stream(local=folders[0], join=[side])])


@pytest.mark.parametrize("mixture", [None, Mixture({0: [1, 1]})])
@pytest.mark.parametrize("stop", ["mid-epoch", "epoch's end", "next epoch's start"])
def test_a_state_is_refused_on_grown_data_until_its_split_is_pinned(mds, folders, stop, mixture):
    def both(split):
        return opened(folders[:2], [None, split], shuffle=True, mixture=mixture)

    held_out = ids(opened(folders[1:2], [VALIDATION]))
    whole, dataset = ids(both(TRAIN)), both(TRAIN)
    seen = ids(islice(dataset, 60 if stop == "mid-epoch" else None))
    if stop == "next epoch's start":
        dataset.set_epoch(1)
    state = json.loads(json.dumps(dataset.state_dict(len(seen) * ("next" not in stop), False)))
    append(mds, "b")
    with pytest.raises(ValueError, match=r"Split` of stream 1 was of 100 samples.*`samples=100`"):
        both(TRAIN).load_state_dict(state)
    with pytest.raises(ValueError, match="with the seed 1, and now 20 with 2"):
        both(Split("train", 0.2, seed=2, samples=100)).load_state_dict(state)

    pinned = both(Split("train", 0.2, seed=1, samples=100))
    pinned.load_state_dict(state)
    if "next" not in stop:
        # A mixture's second stream then begins its next epoch, with the new samples.
        assert (seen + ids(pinned))[:160] == whole[:160]
    later = ids(pinned) + ids(pinned) + ids(pinned)
    assert set(later) == {*range(200), *range(1000, 1030)} - set(held_out)
    assert ids(opened(folders[1:2], [Split("validation", 0.2, 1, samples=100)])) == held_out


def test_a_split_of_other_data_is_refused_at_an_epochs_end_too(folders):
    dataset = opened(folders[:1], [TRAIN])
    state = dataset.state_dict(len(ids(dataset)), False)
    with pytest.raises(ValueError, match="the `Split` is of other data"):
        opened(folders[1:2], [TRAIN]).load_state_dict(state)
    with pytest.warns(UserWarning, match="validation samples"):
        opened(folders[1:2], [TRAIN], on_mismatch="warn").load_state_dict(state)


@pytest.mark.parametrize("split", [TRAIN, VALIDATION])
def test_a_state_that_has_only_its_subsets_hash_is_told_the_same(mds, folders, split):
    dataset = opened(folders[:1], [split])
    state = dataset.state_dict(len(ids(dataset)), False)
    del state["mds_state"]
    append(mds, "a")
    with pytest.raises(ValueError, match="`samples=100`"):
        opened(folders[:1], [split]).load_state_dict(state)
    opened(folders[:1], [Split(split.side, 0.2, 1, samples=100)]).load_state_dict(state)


def test_streams_come_and_go_in_a_mixture_and_keep_their_sides(folders):
    held_out = ids(opened(folders, [VALIDATION] * 3))
    dataset = opened(folders[1:2], [None], subset=TRAIN, mixture=Mixture({0: [1]}), shuffle=True)
    seen = ids(islice(dataset, 20))
    state = dataset.state_dict(20, False)
    mixture = Mixture({20: [1, 1, 1]})
    dataset = opened(folders, [TRAIN] * 3, mixture=mixture, shuffle=True)
    dataset.load_state_dict(state)
    seen += ids(dataset) + ids(dataset)
    of_b = [it for it in seen if 100 <= it < 200]
    assert not set(seen) & set(held_out) and len(set(of_b[:80])) == 80
    with pytest.raises(ValueError, match='the subset of stream "b" is another'):
        opened(folders, [TRAIN, range(80), TRAIN], mixture=mixture, shuffle=True).load_state_dict(
            state
        )


def test_job_files(mds, folders):
    subsets = [{"start": 5, "stop": 9}, {"side": "train", "validation": 0.2, "seed": 1}, [7, 3]]
    streams = [{"local": at, "subset": it} for at, it in zip(folders, subsets, strict=True)]
    job = {"streams": streams, "subset": {"stop": "85"}, "batch_size": 1}
    expected = ids(opened(folders, [range(5, 9), TRAIN, [3, 7]]))[:85]
    assert ids(StreamingDataset.from_config(job)) == expected
    mds.put("job.json", json.dumps(job))
    assert '"id": 203' in mds("trace --config job.json --step 84")
    assert json.loads(mds("plan --config job.json --json"))["steps_per_epoch"] == 85
    mds.put("job.json", json.dumps(job | {"subset": {"side": "test", "validation": 3}}))
    assert mds.run("plan --config job.json") == 1 and "`subset.side`" in mds.told
    assert expected[:4] == ALL[5:9]


def test_a_mixture_takes_no_rewritten_stream_for_a_new_one(mds, folders):
    def mixed(second, name=None, key=0):
        streams = [
            Stream(local=folders[0], subset=TRAIN),
            Stream(local=second, subset=TRAIN, name=name),
        ]
        return StreamingDataset(streams=streams, mixture=Mixture({key: [1, 1]}), batch_size=2)

    def state_of(dataset):
        list(islice(dataset, 20))
        return dataset.state_dict(20, False)

    state, named = (state_of(mixed(folders[1], name)) for name in [None, "b"])
    mds("convert b --out shuffled --shuffle 1")
    for key in [0, 20]:
        with pytest.raises(ValueError, match="other data with as many samples"):
            mixed(mds.folder / "shuffled", key=key).load_state_dict(state)
    with pytest.raises(ValueError, match="trains on validation samples") as refusal:
        mixed(mds.folder / "shuffled", "b").load_state_dict(named)
    assert "weight" not in str(refusal.value)
    mixed(folders[2], "c", key=20).load_state_dict(state)
