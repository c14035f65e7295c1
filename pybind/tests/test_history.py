"""The state: its keys, its history, lanes that are made again, and torch.distributed.checkpoint."""

import json
import subprocess
from itertools import islice
from pathlib import Path

import pytest

from documents import open_rank, write_ids
from forks import run_ranks
from mds_streaming import AllRanks, Mixture, Pack, Pad, StreamingDataLoader, StreamingDataset
from support import MDS, batch_ids, joined, write_index

FIVE = {"epoch", "sample_in_epoch", "num_canonical_nodes", "shuffle_seed", "initial_physical_nodes"}
SEVEN = FIVE | {"step", "mds_state"}
PACKED = {"pack": Pack(32), "steps": 1000, "count": False}


@pytest.fixture
def tokens(tmp_path):
    return write_ids(tmp_path / "tokens")


def rows_of(batches, count):
    return [batch["input_ids"].tolist() for batch in islice(batches, count)]


@pytest.mark.parametrize(
    ("order", "options"),
    [
        ({}, PACKED),
        ({}, {"pad": {"input_ids": Pad()}, "bucket": 4}),
        ({"mixture": Mixture({0: [1]})}, {"pad": {"input_ids": Pad()}}),
    ],
)
def test_lanes_and_mixtures_have_seven_keys_at_every_moment(tokens, order, options):
    dataset = open_rank(tokens, **order)
    loader = StreamingDataLoader(dataset, **options)
    states = [loader.state_dict()]
    for _ in islice(loader, 3):
        states.append(loader.state_dict())
    dataset.load_state_dict(states[-1])
    dataset.skip_steps(2)
    states += [dataset.state_dict(0, False), dataset.batches(**options).state_dict()]
    assert all(state.keys() == SEVEN for state in states)
    assert [state["step"] for state in states] == [0, 1, 2, 3, 3, 3]
    with pytest.raises(ValueError, match="Load all keys from one checkpoint"):
        dataset.load_state_dict(states[2] | {"mds_state": states[0]["mds_state"]})
    with pytest.raises(ValueError, match=r"mds_state|the state has none"):
        dataset.load_state_dict({key: states[2][key] for key in FIVE})


def test_a_plain_state_has_five_keys_when_fresh_and_fits_upstream_after_any_history(tmp_path):
    folder, state = write_index(tmp_path / "large", [10**6] * 3), None
    assert open_rank(folder).state_dict(0, False).keys() == FIVE
    for size in range(1, 100):
        dataset = open_rank(folder, size)
        dataset.load_state_dict(state or dataset.state_dict(0, False))
        state = dataset.state_dict(2 * size, False)
        assert len(json.dumps(state)) < 4096
    dataset.load_state_dict(state)
    assert dataset.samples_at(2 * 97)[:2] == [97 * 98, 97 * 98 + 1]
    with pytest.raises(ValueError, match="history begins at step"):
        dataset.samples_at(0)
    dataset.load_state_dict(state | {"sample_in_epoch": 5})
    assert dataset.state_dict(0, False)["sample_in_epoch"] == 5


def test_all_ranks_keeps_other_keys_in_its_string_and_takes_a_function(tokens):
    class Noting(StreamingDataset):
        note = None

        def state_dict(self, *arguments):
            return super().state_dict(*arguments) | {"note": self.note}

        def load_state_dict(self, state):
            self.note = state["note"]
            super().load_state_dict(state)

    def opened(rank, ranks):
        place = {"rank": rank, "world_size": ranks, "ranks_per_node": ranks}
        dataset = Noting(local=tokens, batch_size=4 // ranks, **place)
        return dataset, dataset.batches(**PACKED)

    (dataset, first), (_, second) = opened(0, 2), opened(1, 2)
    rows_of(first, 5), rows_of(second, 5)
    dataset.note = [1, "a"]
    with pytest.raises(ValueError, match="the states of 1 were gathered"):
        AllRanks(first).state_dict()
    state = AllRanks(first, lambda own: [own, second.state_dict()]).state_dict()
    dataset.note = {1: 2}
    with pytest.raises(TypeError, match="would change them"):
        AllRanks(first, lambda own: [own, second.state_dict()]).state_dict()
    dataset, alone = opened(0, 1)
    AllRanks(alone).load_state_dict(state)
    assert state.keys() == SEVEN and dataset.note == [1, "a"]
    assert sorted(*rows_of(alone, 1)) == sorted(joined(rows_of(first, 1) + rows_of(second, 1)))


def test_a_replay_starts_from_the_places_that_were_gathered(tokens):
    ranks = [open_rank(tokens, 2, rank, 2).batches(**PACKED) for rank in range(2)]
    [rows_of(batches, 300) for batches in ranks]
    ranks[0].state_dict(all_ranks=True, group=lambda own: [own, ranks[1].state_dict()])
    [rows_of(batches, 5) for batches in ranks]
    states, wanted, read = [it.state_dict() for it in ranks], rows_of(ranks[1], 3), []
    # The second rank never saw the gathered places.
    for rank, state in [(1, states[0]), (0, states[1])]:
        dataset = open_rank(tokens, 2, rank, 2)
        dataset.load_state_dict(state)
        assert (rows_of(dataset.batches(**PACKED, prefetch=1), 3) == wanted) == (rank == 1)
        read.append(dataset.stats()["samples"])
    assert read[0] < read[1] / 10


def test_a_replay_through_a_changed_function_is_refused(tokens):
    def opened(rank, cut, **more):
        dataset = open_rank(tokens, 2, rank, 2, **more)
        return dataset.batches(**PACKED, transforms={"input_ids": lambda ids: ids[:cut]})

    first = opened(0, 10)
    rows_of(first, 20)
    opened(1, 10).load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="lane 0 ends up elsewhere"):
        opened(1, 9).load_state_dict(first.state_dict())
    opened(1, 9, on_mismatch="warn").load_state_dict(first.state_dict())


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"bucket": 4}])
def test_samples_at_follows_epochs_of_other_sizes_and_batches(tokens, options):
    dataset, held = open_rank(tokens, 8, shuffle=True, with_ids=True), []
    for size, epoch_size in [(8, 203), (8, 50), (6, 50), (6, 120)]:
        dataset.batch_size, dataset.epoch_size = size, epoch_size
        batches = dataset.batches(pad={"input_ids": Pad()}, **options)
        held += [batch["sample_id"].tolist() for batch in batches]
    assert [dataset.samples_at(step) for step in range(len(held))] == held
    assert dataset.samples_at(2, epoch=3) == held[-18]


@pytest.mark.parametrize("count", [True, False])
def test_samples_at_follows_packed_epochs(tokens, count):
    dataset, held = open_rank(tokens, 4, shuffle=True, with_ids=True), []
    for epoch in range(2):
        dataset.set_epoch(epoch)
        for batch in (batches := dataset.batches(pack=Pack(32), count=count)):
            held.append(set(batch["sample_id"].ravel().tolist()) - {-1})
            assert batches.state_dict()["step"] == len(held)
    assert [set(dataset.samples_at(step)) for step in range(len(held))] == held


def test_trace_follows_a_states_history(numbers, tmp_path):
    first = StreamingDataset(local=numbers, batch_size=4, shuffle=True).batches(steps=3)
    held = [batch["id"].tolist() for batch in first]
    dataset = StreamingDataset(local=numbers, batch_size=10, shuffle=True)
    dataset.load_state_dict(first.state_dict())
    dataset.skip_steps(2)
    second = dataset.batches(steps=14)
    held += [batch_ids([batch]) for batch in second]
    (tmp_path / "state.json").write_text(json.dumps(second.state_dict()))

    def traced(*words):
        command = [MDS, "trace", numbers, "--shuffle", "--batch-size", "10", "--ids", *words]
        lines = subprocess.check_output([*command, "--state", tmp_path / "state.json"])
        return [(it["step"], it["id"]) for it in map(json.loads, lines.splitlines())]

    wanted = [(step, it) for step, ids in enumerate(held) for it in ids]
    assert traced("--step", "0..14") == wanted
    sought = held[12][0]
    assert traced("--sample", str(sought), "--epochs", "2") == [
        it for it in wanted if it[1] == sought
    ]


def test_a_run_resumes_through_dcp_on_other_ranks(tmp_path):
    for name, count in [("a", 203), ("b", 91), ("c", 60)]:
        write_ids(tmp_path / name, count)
    for action, ranks in [("save", 2), ("resume", 3)]:
        run_ranks(Path(__file__).with_name("dcp_ranks.py"), action, tmp_path, ranks=ranks)
