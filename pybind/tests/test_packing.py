"""Packed and bucketed batches, as a Python program uses them. Rust's tests have the properties."""

import json
from itertools import islice

import numpy as np
import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import LlamaConfig, LlamaForCausalLM

from documents import (
    END,
    gpt2,
    numbered_tokens,
    open_rank,
    paragraphs,
    unpadded,
    write,
    write_ids,
    write_texts,
)
from mds_streaming import Pack, Pad, Stream, StreamingDataLoader, StreamingDataset
from mds_streaming.transforms import Tokenize
from support import batch_ids

BUCKET = {"pad": {"input_ids": Pad()}, "bucket": 8}
KINDS = [
    {"pack": Pack(32)},
    *({"pack": Pack(32, method=method), "count": False} for method in ["concat", "best_fit"]),
    BUCKET,
]


@pytest.fixture
def tokens(tmp_path):
    return write_ids(tmp_path / "tokens")


def rows_of(batches):
    return [batch["input_ids"].tolist() for batch in batches]


def test_a_batch_has_what_a_model_needs(tmp_path):
    samples = [
        {"ids": np.array(ids), "labels": np.array(ids) * 10}
        for ids in [[1, 2, 3], [4, 5, 6, 7], [8]]
    ]
    folder = write(tmp_path / "three", dict.fromkeys(samples[0], "ndarray:int64"), samples)
    (batch,) = open_rank(folder, 2).batches(
        pack=Pack(5, "ids", lanes=1, pad=9), dtypes={"sequence_id": "int8"}
    )
    assert {name: array.tolist() for name, array in batch.items()} == {
        "input_ids": [[1, 2, 3, 4, 5], [6, 7, 8, 9, 9]],
        "labels": [[-100, 20, 30, -100, 50], [-100, 70, -100, -100, -100]],
        "position_ids": [[0, 1, 2, 0, 1], [0, 1, 0, 0, 1]],
        "sequence_id": [[0, 0, 0, 1, 1], [0, 0, 1, -1, -1]],
        "cu_seq_lens": [0, 3, 5, 7, 8, 10],
        "is_padding": [False, False],
    }
    assert [batch[name].dtype for name in ["labels", "cu_seq_lens", "sequence_id"]] == [
        "int64",
        "int32",
        "int8",
    ]


def test_best_fit_keeps_whole_each_document_that_fits(tokens):
    pieces = []
    for batch in open_rank(tokens, shuffle=True).batches(pack=Pack(32, method="best_fit")):
        pieces += np.split(batch["input_ids"].ravel(), batch["cu_seq_lens"][1:-1])
    whole = [numbered_tokens(number).tolist() for number in range(203) if number % 29]
    assert sorted(piece.tolist() for piece in pieces if piece[0] // 100 % 29) == whole


@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_a_packed_batch_has_the_loss_of_its_pieces_alone(tmp_path, method):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    model = LlamaForCausalLM(LlamaConfig(vocab_size=50257, initializer_range=0.5, **sizes)).eval()
    dataset = open_rank(write_texts(tmp_path / "texts", [text[:70] for text in paragraphs(40)]), 2)
    transforms = {"text": Tokenize(gpt2(), eos_text=END)}
    batch = next(
        dataset.batches(transforms=transforms, pack=Pack(96, method=method), tensors="torch")
    )
    inputs = {name: batch[name] for name in ["input_ids", "labels"]}
    packed = model(**inputs, position_ids=batch["position_ids"], use_cache=False).loss.item()

    starts = batch["cu_seq_lens"][1:-1].tolist()
    pieces = zip(
        batch["input_ids"].ravel().tensor_split(starts),
        batch["sequence_id"].ravel().tensor_split(starts),
        strict=True,
    )
    pieces = [ids[None] for ids, sequence in pieces if sequence[0] >= 0 and len(ids) > 1]
    predicted = [ids.numel() - 1 for ids in pieces]
    alone = np.average([model(ids, labels=ids).loss.item() for ids in pieces], weights=predicted)
    assert len(pieces) > 4 and packed == pytest.approx(alone, rel=1e-5)
    assert model(**inputs).loss.item() != pytest.approx(alone, rel=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_all_ranks_states_or_any_one_of_them_resume_on_other_ranks(tokens, kind):
    def make(rank, ranks):
        return open_rank(tokens, 12 // ranks, rank, ranks, shuffle=True).batches(**kind, steps=30)

    def global_rows(ranks):
        steps = zip(*map(rows_of, ranks), strict=True)
        return [
            sorted([token for token in row if token] for batch in step for row in batch)
            for step in steps
        ]

    unbroken = global_rows([make(rank, 2) for rank in range(2)])
    stopped = [make(rank, 2) for rank in range(2)]
    assert global_rows([islice(batches, 11) for batches in stopped]) == unbroken[:11]
    states = json.loads(json.dumps([batches.state_dict() for batches in stopped]))
    assert len(json.dumps(states)) < 3000
    for state in [states, *states]:
        resumed = [make(rank, 3) for rank in range(3)]
        for batches in resumed:
            batches.load_state_dict(state)
        assert len(unbroken) == 30 and global_rows(resumed) == unbroken[11:]


@pytest.mark.parametrize("kind", [*KINDS, {"pad": {"input_ids": Pad()}}])
def test_loaders_and_torchdata_resume_from_every_step(tokens, kind):
    def ours():
        return StreamingDataLoader(open_rank(tokens, 16, shuffle=True), **kind, steps=15)

    def torchdata():
        batches = open_rank(tokens, 16, shuffle=True).batches(**kind, steps=15)
        return StatefulDataLoader(batches, batch_size=None)

    for make in [ours, torchdata]:
        loader = make()
        states, unbroken = [loader.state_dict()], []
        for batch in loader:
            states.append(loader.state_dict())
            unbroken += rows_of([batch])
        assert len(unbroken) == len(ours()) == 15
        for step, state in enumerate(states):
            saved_again, resumed = make(), make()
            saved_again.load_state_dict(state)
            resumed.load_state_dict(saved_again.state_dict())
            assert rows_of(resumed) == unbroken[step:], (make, step)


def test_steps_go_through_the_epochs_of_plain_batches(numbers):
    dataset = open_rank(numbers, 8, shuffle=True)
    epochs = [number for _ in range(3) for number in batch_ids(dataset.batches())]
    assert batch_ids(open_rank(numbers, 8, shuffle=True).batches(steps=28)) == epochs[:216]


@pytest.mark.parametrize("kind", [*KINDS[:2], {"flat": ["input_ids"]}])
def test_a_second_iteration_goes_on_with_the_run(tokens, kind):
    dataset = open_rank(tokens, 16, shuffle=True)
    unbroken = rows_of(dataset.batches(**kind, steps=20))
    with pytest.warns(UserWarning, match="all its 20 steps"):
        assert not rows_of(dataset.batches(**kind, steps=20))
    dataset.set_epoch(0)
    first = rows_of(islice(dataset.batches(**kind, steps=20), 14))
    assert dataset.state_dict()["step"] == dataset.state_dict(14 * 16, True)["step"] == 14
    next(iter(dataset))
    assert first + rows_of(dataset.batches(**kind, steps=20)) == unbroken


def test_a_packed_state_is_refused_by_all_that_would_misread_it(tokens):
    batches = open_rank(tokens).batches(pack=Pack(32), steps=9)
    next(batches)
    state = batches.state_dict()
    with pytest.raises(ValueError, match="same order"):
        open_rank(tokens, shuffle=True).load_state_dict(state)
    dataset = open_rank(tokens)
    dataset.load_state_dict(state)
    for misread, cause in [
        (lambda: list(dataset), "pack"),
        (lambda: dataset.batches(pack=Pack(32, method="best_fit"), steps=9), "rows were made by"),
        (lambda: dataset.batches(pack=Pack(32, lanes=8), steps=9), "has 4 lanes"),
        (lambda: dataset.batches(pack=Pack(32)), "pass `steps`"),
    ]:
        with pytest.raises(ValueError, match=cause):
            misread()
    assert rows_of(dataset.batches(pack=Pack(32), steps=9)) == rows_of(batches)


def test_an_uncounted_evaluation_has_each_token_once(tokens):
    options = {"pack": Pack(32), "count": False}
    seen = [
        token
        for rank in range(3)
        for batch in open_rank(tokens, 2, rank, 3, evaluation=True).batches(**options)
        for token in batch["input_ids"][batch["sequence_id"] >= 0]
    ]
    assert sorted(seen) == [token for number in range(203) for token in numbered_tokens(number)]


def test_replicas_get_the_same_rows_and_streams_keep_their_weights(tmp_path, tokens):
    rare = write(
        tmp_path / "rare",
        {"input_ids": "ndarray:uint16"},
        [{"input_ids": np.full(1, 60000, np.uint16)}] * 7,
    )

    def make(rank):
        streams = [Stream(local=tokens), Stream(local=rare, repeat=3)]
        place = {"rank": rank, "world_size": 2, "ranks_per_node": 2}
        return StreamingDataset(streams=streams, batch_size=4, shuffle=True, replication=2, **place)

    first, second = (rows_of(make(rank).batches(pack=Pack(32))) for rank in range(2))
    assert first == second and sum(row.count(60000) for batch in first for row in batch) == 21


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("evaluation", [False, True])
def test_buckets_give_each_sample_with_less_padding_and_an_exact_length(tokens, ranks, evaluation):
    seen, padding, padding_without = [], 0, 0
    for rank in range(ranks):
        dataset = open_rank(tokens, 4, rank, ranks, shuffle=True, evaluation=evaluation)
        loader = StreamingDataLoader(dataset, **BUCKET, dtypes={"input_ids": "int32"})
        batches = list(loader)
        assert len(loader) == len(batches)
        seen += unpadded(batches)
        stats = dataset.stats()
        assert stats["padding_tokens"] == sum(
            (batch["attention_mask"] == 0).sum() for batch in batches
        )
        padding += stats["padding_tokens"]
        padding_without += stats["padding_tokens_without_bucket"]
    assert {row[0] // 100 for row in seen} == set(range(203))
    assert (
        len(seen) == (204 if ranks == 3 and not evaluation else 203)
        and padding < 0.8 * padding_without
    )


@pytest.mark.parametrize("count", [False, True])
def test_under_a_small_cache_packing_fetches_each_shard_once_and_so_does_a_count(
    served, cache, count
):
    write_ids(served.root, 640)
    dataset = StreamingDataset(remote=served.url, local=cache, batch_size=4, cache_limit="14kb")
    batches = dataset.batches(pack=Pack(32), count=count)
    assert sum(int((batch["sequence_id"] >= 0).sum()) for batch in batches) == sum(
        len(numbered_tokens(number)) for number in range(640)
    )
    stats = dataset.stats()
    assert stats["evictions"] > 0 and stats["fetches"] <= 1.1 * (1 + count) * dataset.num_shards
