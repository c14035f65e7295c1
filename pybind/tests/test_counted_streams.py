"""A mixture's counted streams: exact epochs and caps, through any resume."""

import random
from collections import Counter

import numpy as np
import pytest

from mds_streaming import Mixture, Pack, Stream, StreamingDataset
from streams import STREAM, all_tokens, documents_in, of_stream, rows_of, run, write_stream

WEB = [at * 7 % 23 + 1 for at in range(1200)]
BOOKS = [200 + at * 131 % 300 for at in range(9)]
NOTES = [at % 5 + 1 for at in range(4)]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("streams")
    return [write_stream(root / str(at), at, own) for at, own in enumerate([WEB, BOOKS, NOTES])]


def mixed(folders, weights, max_epochs=None, own=({}, {}, {}), since=0, **arguments):
    def make():
        streams = [Stream(local=it, **its) for it, its in zip(folders, own, strict=False)]
        mixture = Mixture({since: weights}, max_epochs=max_epochs)
        return {"streams": streams, "mixture": mixture, "shuffle": True, **arguments}

    return make


def assert_whole_epochs(tokens, everything):
    """No token comes again before all have come."""
    for first in range(0, len(tokens), len(everything)):
        epoch = tokens[first : first + len(everything)]
        assert len(set(epoch)) == len(epoch) and set(epoch) <= set(everything)


@pytest.mark.parametrize("method", ["concat", "best_fit"])
@pytest.mark.parametrize("threads", [1, 3])
def test_few_documents_on_many_lanes_all_come_before_any_repeats(folders, method, threads):
    options = {"pack": Pack(32, method=method), "threads": threads}
    arguments = mixed(folders, [5, 4, 1], num_canonical_nodes=4)
    rows, _ = run(arguments, options, 12, ranks=4, global_batch=64)
    assert len(of_stream(1, rows)) > 2 * sum(BOOKS)
    for number, lengths in enumerate([WEB, BOOKS, NOTES]):
        assert_whole_epochs(of_stream(number, rows), all_tokens(number, lengths))
    assert method == "best_fit" or {len(row) for row in rows} == {32}
    assert len(documents_in(of_stream(1, rows[:64]))) > 4


@pytest.mark.parametrize("epochs", [1, 2.5])
def test_a_stream_keeps_its_share_up_to_its_cap_and_the_run_goes_on(folders, epochs):
    arguments = mixed(folders, [3, 1, 0], [None, epochs, None])
    rows, _ = run(arguments, {"pack": Pack(32)}, 18, ranks=2, global_batch=64)
    places = [at for at, row in enumerate(rows) if row[0] // STREAM == 1]
    assert all(abs(place - 4 * turn) < 12 for turn, place in enumerate(places))
    times = Counter(of_stream(1, rows))
    assert sorted(times) == all_tokens(1, BOOKS) and places[-1] < len(rows) - 64
    assert len(documents_in(it for it in times if times[it] > epochs)) == int(epochs % 1 * 9)
    assert min(times.values()) == int(epochs)


def test_all_ranks_are_told_in_one_step_that_nothing_is_left(folders):
    rows = -(-sum(BOOKS) // 32)
    for rank in range(4):
        place = {"rank": rank, "world_size": 4, "ranks_per_node": 4}
        dataset = StreamingDataset(batch_size=2, **place, **mixed(folders, [0, 1, 0], 1)())
        batches = dataset.batches(pack=Pack(32), steps=100)
        assert sum(1 for _ in zip(range(rows // 8), batches, strict=False)) == rows // 8
        with pytest.raises(ValueError, match=f"ends at row {rows},"):
            next(batches)


def test_a_raised_cap_goes_on_where_the_stream_ended(folders):
    options = {"pack": Pack(32)}
    first, state = run(mixed(folders, [1, 1, 0], [None, 0.5, None]), options, 20)
    assert not of_stream(1, first[-16:])
    second, state = run(mixed(folders, [1, 1, 0], [None, 2, None]), options, 50, state)
    assert sorted(of_stream(1, first + second)) == sorted(2 * all_tokens(1, BOOKS))
    dataset = StreamingDataset(batch_size=8, with_ids=True, **mixed(folders, [1, 1, 0])())
    dataset.load_state_dict(state)
    for step in [19, 22, 69]:
        told = {dataset.id_in_stream(it) for it in dataset.samples_at(step, **options)}
        rows = (first + second)[8 * step : 8 * step + 8]
        assert told == {(at, it) for at in range(2) for it in documents_in(of_stream(at, rows))}


@pytest.mark.parametrize("others", [[1, 0], [0, 0]])
def test_rows_of_an_uncounted_stream_at_its_cap_go_to_others(folders, tmp_path, others):
    more = write_stream(tmp_path / "more", 3, WEB)
    own = [{}, {"subset": range(8)}, {}]

    def arguments(cap):
        return mixed([folders[0], folders[1], more], [6, 1, others[0]], [cap, None, None], own)

    # With one lane, these are too large to be counted, unless they have a cap from the start.
    options = {"pack": Pack(64, lanes=1)}
    first, state = run(arguments(None), options, 1)
    rows = first + run(arguments(1), options, 50, state)[0]
    assert sorted(of_stream(0, rows)) == all_tokens(0, WEB)
    if others[0]:
        assert_whole_epochs(of_stream(1, rows), all_tokens(1, BOOKS[:8]))
        assert len(of_stream(3, rows[-64:])) > 50 * 64


def cut_at_random(ids, rng):
    return ids[: rng.integers(len(ids) // 2, len(ids)) + 1]


@pytest.mark.parametrize("seed", range(12))
def test_resumes_on_any_ranks_give_the_unbroken_rows(folders, seed):
    rng = random.Random(seed)
    own = [{"where": "score > 1"}, {"transforms": {"input_ids": cut_at_random}}, {}]
    caps = [None, rng.choice([None, 1.4]), rng.choice([None, 30])]
    arguments = mixed(folders, [4, 3, 1], caps, own, num_canonical_nodes=rng.choice([1, 3]))
    # With one lane, the first stream isn't counted.
    pack = Pack(32, method=rng.choice(["concat", "best_fit"]), lanes=rng.choice([1, 8]))
    options = {"pack": pack, "bucket": rng.choice([None, 3]), "threads": rng.choice([1, 2])}
    whole, _ = run(arguments, options, 36)
    rows, state = [], None
    while len(rows) < len(whole):
        shape = {"ranks": rng.choice([1, 2, 4]), "global_batch": rng.choice([8, 16])}
        more, states = run(arguments, options, rng.randint(0, 7), state, **shape)
        rows, state = rows + more, rng.choice([states, states[-1]])
    assert rows[: len(whole)] == whole


@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_longer_and_shorter_rows_lose_and_repeat_nothing(folders, method):
    rows, state = [], None
    for length in [16, 64, 24, 128, 32]:
        options = {"pack": Pack(length, method=method)}
        more, state = run(mixed(folders, [2, 5, 1]), options, 5, state, ranks=2)
        rows += more
    assert len(of_stream(1, rows)) > sum(BOOKS)
    for number, lengths in enumerate([WEB, BOOKS, NOTES]):
        assert_whole_epochs(of_stream(number, rows), all_tokens(number, lengths))


def test_filtered_samples_all_come_before_any_repeats(folders):
    def firsts(batch):
        return batch["input_ids"][batch["input_ids_offsets"][:-1]].reshape(-1, 1).tolist()

    arguments = mixed(folders, [1, 1, 0], own=[{}, {"where": "score != 4"}, {}])
    rows, _ = run(arguments, {"flat": ["input_ids"]}, 4, ranks=2, global_batch=32, rows_of=firsts)
    assert_whole_epochs(of_stream(1, rows), all_tokens(1, [1] * 9, lambda at: at != 4))


def test_a_function_that_has_changed_is_noticed(folders):
    def with_function(function):
        return mixed(folders, [1, 1, 0], own=[{}, {"transforms": {"input_ids": function}}, {}])

    _, state = run(with_function(np.flip), {"pack": Pack(32)}, 2)
    with pytest.raises(ValueError, match="stream 1 give other lengths"):
        run(with_function(lambda ids: ids[1:]), {"pack": Pack(32)}, 2, state)


@pytest.mark.parametrize("count", [False, True])
def test_count_at_a_resume_holds_for_all_streams_or_is_refused(folders, count):
    arguments, options = mixed(folders, [1, 1, 0]), {"pack": Pack(32)}
    whole, _ = run(arguments, options | {"count": count}, 4)
    _, state = run(arguments, options | {"count": count}, 2)
    for asked in [count, None]:
        assert run(arguments, options | {"count": asked}, 2, state)[0] == whole[16:]
    with pytest.raises(ValueError, match="counted, and must go on so: leave out `count`"):
        run(arguments, options | {"count": not count}, 2, state)


def test_a_stream_that_gives_nothing_is_an_error(folders):
    with pytest.raises(ValueError, match="stream 1 has given no row"):
        run(mixed(folders, 1, own=[{}, {"where": "score > 9"}, {}]), {"pack": Pack(32)}, 2)


@pytest.mark.parametrize(("has_mixture", "count"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_bucket_goes_on_with_longer_rows(folders, has_mixture, count):
    def steps(length, number, state, **shape):
        arguments = mixed(folders[:1], [1]) if has_mixture else lambda: {"local": folders[0]}
        options = {"pack": Pack(length), "bucket": 4, "count": bool(count)}
        return run(arguments, options, number, state, **shape)

    first, state = steps(16, 5, None, ranks=2)
    second, later = steps(64, 10, state, ranks=4, global_batch=4)
    third, _ = steps(64, 6, later[2])
    assert third == steps(64, 6, later)[0] and {len(row) for row in third} == {64}
    tokens = of_stream(0, first + second + third)
    assert len(set(tokens)) == len(tokens)
    # Each lane is inside one document, and all before that are whole.
    whole = all_tokens(0, WEB, documents_in(tokens).__contains__)
    assert count or len(documents_in(set(whole) - set(tokens))) <= 8
    if has_mixture or not count:
        with pytest.raises(ValueError, match="still holds the rows 40 to 64"):
            steps(8, 1, state)


@pytest.mark.parametrize("count", [False, True])
def test_a_window_with_rows_of_a_dropped_stream_is_never_made_otherwise(folders, count):
    def arguments(*numbers):
        streams = [Stream(local=folders[at], name=str(at)) for at in numbers]
        phases = {0: [8, 1], 160: [1, 0]} if len(numbers) == 2 else {160: [1]}
        return lambda: {"streams": streams, "mixture": Mixture(phases), "shuffle": True}

    options = {"pack": Pack(32), "bucket": 4, "count": count}
    rows, _ = run(arguments(0, 1), options, 24)
    with pytest.raises(ValueError, match="a bucket still holds rows"):
        run(arguments(0), options, 1, run(arguments(0, 1), options, 19)[1])
    _, state = run(arguments(0, 1), options, 21)
    assert run(arguments(0), options, 3, state)[0] == rows[-24:]
    dataset = StreamingDataset(batch_size=8, **arguments(0)())
    dataset.load_state_dict(state)
    for step in range(20):
        with pytest.raises(ValueError, match="dropped since"):
            dataset.samples_at(step, **options)
    assert "dropped since" in dataset.plan(**options, steps=24)["notices"][0]


def test_stats_tell_how_far_each_stream_has_come(folders):
    dataset = StreamingDataset(batch_size=8, **mixed(folders, [1, 1, 0])())
    rows = [row for batch in dataset.batches(pack=Pack(32), steps=35) for row in rows_of(batch)]
    for number, lengths in enumerate([WEB, BOOKS]):
        epochs = len(of_stream(number, rows)) / sum(lengths)
        assert dataset.stats()[f"streams/{number}/epochs"] == pytest.approx(epochs, abs=0.02)
