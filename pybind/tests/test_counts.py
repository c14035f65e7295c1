"""Counted epochs, as a program meets them. `drawn_runs.py` has their properties."""

import json
import os
import random
import shutil
import sys
import threading
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from tokenizers import Tokenizer

from documents import gpt2, numbered_tokens, open_rank, paragraphs, write, write_ids, write_texts
from mds_streaming import Mixture, Pack, Pad, Stream, StreamingDataLoader, StreamingDataset
from mds_streaming.transforms import Tokenize
from support import shown_on_a_terminal

ALL_TOKENS = sorted(int(token) for number in range(203) for token in numbered_tokens(number))


@pytest.fixture
def tokens(tmp_path):
    return write_ids(tmp_path / "tokens")


def tokens_in(batches):
    return [
        it for batch in batches for it in batch["input_ids"][batch["sequence_id"] >= 0].tolist()
    ]


def write_lengths(folder, lengths):
    samples = ({"input_ids": np.full(own, at, np.int32)} for at, own in enumerate(lengths))
    return write(folder, {"input_ids": "ndarray:int32"}, samples, size_limit=1 << 20)


@pytest.mark.parametrize("method", ["concat", "best_fit"])
@pytest.mark.parametrize("evaluation", [False, True, "pad"])
@pytest.mark.parametrize(("ranks", "batch_size"), [(1, 7), (3, 2), (8, 1), (16, 5)])
def test_an_epoch_has_each_token_once_in_equal_batches(
    tokens, method, evaluation, ranks, batch_size
):
    seen, lengths = [], set()
    for rank in range(ranks):
        dataset = open_rank(tokens, batch_size, rank, ranks, shuffle=True, evaluation=evaluation)
        loader = StreamingDataLoader(dataset, pack=Pack(32, method=method))
        promised, batches = len(loader), list(loader)
        lengths |= {promised, len(batches)}
        for batch in batches:
            is_empty = (batch["sequence_id"] < 0).all(1)
            assert batch["input_ids"].shape == (batch_size, 32) and not is_empty.all()
            assert batch["is_padding"].equal(is_empty) and (batch["labels"][is_empty] == -100).all()
        seen += tokens_in(batches)
    assert len(lengths) == 1 and sorted(seen) == ALL_TOKENS


def test_conversations_fill_their_rows_and_come_once_in_each_epoch(tmp_path):
    lengths = np.random.default_rng(0).lognormal(4.3, 0.7, 20_000).astype(int).clip(1, 512)
    dataset = open_rank(write_lengths(tmp_path / "chats", lengths), 128, shuffle=True)
    pack = Pack(512, method="best_fit")
    steps = dataset.steps_in_epochs(range(3), pack=pack)
    for _ in range(3):
        batches = list(dataset.batches(pack=pack, epoch_steps=max(steps)))
        rows = sum((~batch["is_padding"]).sum() for batch in batches)
        assert len(batches) == max(steps) and lengths.sum() > 0.98 * 512 * rows
        assert np.array_equal(np.bincount(tokens_in(batches)), lengths)
    with pytest.raises(ValueError, match="`epoch_steps` can't be"):
        dataset.batches(pack=pack, epoch_steps=min(steps) - 1)


def test_the_length_has_the_steps_before_a_resume_with_other_batches(tokens):
    stopped = open_rank(tokens, 2).batches(pack=Pack(32))
    before = len(list(islice(stopped, 25)))
    resumed = open_rank(tokens, 6)
    resumed.load_state_dict(stopped.state_dict())
    batches = resumed.batches(pack=Pack(32))
    assert len(batches) == before + len(list(batches)) == batches.state_dict()["step"]


def test_steps_finish_an_epoch_before_they_repeat_any_of_it(tmp_path):
    lengths = 1 + np.random.default_rng(0).lognormal(4, 1.4, 3000).astype(int)
    folder = write_lengths(tmp_path / "uneven", lengths)

    def times_seen(**options):
        batches = open_rank(folder, 64, shuffle=True).batches(pack=Pack(256), steps=99, **options)
        return np.bincount(tokens_in(batches)[: lengths.sum()], minlength=len(lengths))

    assert np.array_equal(times_seen(), lengths)
    assert (times_seen(count=False) == 0).mean() > 0.01


@pytest.mark.parametrize("evaluation", [False, True, "pad"])
def test_filtered_rows_are_evened_out_with_marked_repeats(numbers, evaluation):
    seen, sizes = [], []
    for rank in range(4):
        dataset = open_rank(numbers, 3, rank, 4, evaluation=evaluation)
        batches = list(dataset.batches(where="id >= 37"))
        sizes.append([len(batch["id"]) for batch in batches])
        for batch in batches:
            seen += (
                batch["id"] if evaluation is True else batch["id"][~batch["is_padding"]]
            ).tolist()
    assert sorted(seen) == list(range(37, 100))
    last = {False: [[1]] * 4, True: [[1]] * 3 + [[]], "pad": [[3]] * 4}[evaluation]
    assert sizes == [[3] * 5 + own for own in last]


def test_where_alone_is_counted_without_the_transforms(numbers):
    calls = []
    dataset = open_rank(numbers)
    list(dataset.batches(where="id < 10", transforms={"id": lambda own: calls.append(own) or own}))
    assert sorted(calls) == list(range(10))
    assert (dataset.stats()["samples"], dataset.stats()["dropped_by_where"]) == (10, 90)


def test_a_node_keeps_a_native_count_until_the_data_or_the_transforms_change(tmp_path):
    folder = write_texts(tmp_path / "texts", paragraphs(60))

    def is_counted(tokenize, epoch=0):
        dataset = open_rank(folder, shuffle=True)
        dataset.steps_in_epochs([epoch], transforms={"text": tokenize}, pack=Pack(64))
        return dataset.stats()["transform_seconds"] > 0

    assert is_counted(Tokenize(gpt2()))
    assert not is_counted(Tokenize(gpt2()), epoch=5)
    assert not is_counted(Tokenize(Tokenizer.from_file(gpt2())))
    assert is_counted(Tokenize(gpt2(), eos_text="."))
    assert is_counted([Tokenize(gpt2()), lambda ids: ids])
    assert is_counted([Tokenize(gpt2()), lambda ids: ids])
    os.utime(f"{folder}/shard.00000.mds", (0, 0))
    assert not is_counted(Tokenize(gpt2()))
    shutil.rmtree(folder)
    write_texts(folder, [text.swapcase() for text in paragraphs(60)])
    assert is_counted(Tokenize(gpt2()))


def test_a_function_is_counted_with_the_draws_of_each_epoch(tokens):
    def crop(ids, rng):
        return ids[: 1 + rng.integers(len(ids))]

    dataset = open_rank(tokens, shuffle=True)
    options = {"transforms": {"input_ids": crop}, "pack": Pack(32, method="best_fit")}
    epochs = [Counter(tokens_in(dataset.batches(**options))) for _ in range(2)]
    assert epochs[0] != epochs[1]
    for epoch in epochs:
        assert set(epoch.values()) == {1} and {it // 100 for it in epoch} == set(range(203))


def test_lengths_that_differ_from_the_count_are_an_error(tokens):
    dice = random.Random(0)
    crop = {"input_ids": lambda ids: ids[: dice.randint(1, 9)]}
    with pytest.raises(ValueError, match=r"sample id .* when they were counted"):
        list(open_rank(tokens).batches(transforms=crop, pack=Pack(32)))

    def batches(most):
        crop = {"input_ids": lambda ids: ids[:most]}
        return dataset.batches(transforms=crop, pack=Pack(32), steps=9)

    dataset = open_rank(tokens)
    next(stopped := batches(9))
    dataset.load_state_dict(stopped.state_dict())
    with pytest.raises(ValueError, match="other lengths than they gave the run"):
        batches(8)


def test_a_count_has_a_timeout(tokens):
    never = threading.Event()
    blocked = {"input_ids": lambda ids: never.wait()}
    with pytest.raises(RuntimeError, match="timed out"):
        open_rank(tokens).batches(transforms=blocked, pack=Pack(32), timeout=0.2, threads=1)
    never.set()


def test_a_state_stays_small_through_many_epochs_and_tells_their_steps(tmp_path):
    folder = write_ids(tmp_path / "few", 12)
    options = {"pack": Pack(32, method="best_fit"), "steps": 10**6}
    batches = open_rank(folder, shuffle=True).batches(**options)
    held = [{it // 100 for it in tokens_in([batch])} for batch in islice(batches, 150)]
    state = batches.state_dict()
    assert state["epoch"] > 80 and len(json.dumps(state)) < 1500
    resumed = open_rank(folder, shuffle=True)
    resumed.load_state_dict(state)
    for step in [0, 1, 77, 149]:
        assert set(resumed.samples_at(step, **options)) == held[step]


def test_what_cannot_be_counted_is_refused(tokens):
    mixed = StreamingDataset(
        streams=[Stream(local=tokens)], mixture=Mixture({0: [1]}), batch_size=2
    )
    pad = {"pad": {"input_ids": Pad()}}
    for dataset, options, cause in [
        (open_rank(tokens), {**pad, "count": True}, "each sample is one row"),
        (open_rank(tokens), {"pack": Pack(8), "steps": 5, "epoch_steps": 99}, "can't go with"),
        (open_rank(tokens, 2, 0, 3), {"pack": Pack(8), "count": False}, "needs `steps`"),
        (
            open_rank(tokens),
            {"pack": Pack(8), "transforms": {"input_ids": lambda it: it[:0]}},
            "no row",
        ),
        (open_rank(tokens), {"pack": Pack(8), "columns": []}, "among the `columns`"),
        (mixed, {"pack": Pack(8), "epoch_steps": 5}, "have no epochs"),
    ]:
        with pytest.raises(ValueError, match=cause):
            dataset.batches(**options)
    with pytest.raises(TypeError, match="isn't known"):
        len(open_rank(tokens).batches(pack=Pack(8), count=False))


def test_a_slow_count_shows_a_bar_on_a_terminal(tokens):
    code = f"""if True:
        import sys, time
        sys.modules["torch"] = None
        from mds_streaming import Pack, StreamingDataset
        slow = {{"input_ids": lambda ids: time.sleep(0.008) or ids}}
        dataset = StreamingDataset(local={tokens!r}, batch_size=1)
        dataset.steps_in_epochs([0], transforms=slow, pack=Pack(8), threads=1)"""
    assert b"counting the rows of 203 samples" in shown_on_a_terminal([sys.executable, "-c", code])
