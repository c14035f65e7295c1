"""Under StreamingTrainer, evaluation counts each row and each token once."""

import itertools
import random

import numpy as np
import pytest
import torch
from transformers import Trainer, TrainingArguments

from documents import numbered_tokens, write_ids
from mds_streaming import Pack, Pad, Stream, StreamingDataset
from mds_streaming.huggingface import StreamingTrainer, StreamingTrainerMixin
from support import joined

DOCUMENTS = [numbered_tokens(number).tolist() for number in range(31)]
PADDED = {"pad": {"input_ids": Pad()}, "dtypes": {"input_ids": "int64"}}


@pytest.fixture
def args(tmp_path):
    settings = {"report_to": [], "use_cpu": True, "disable_tqdm": True}
    return TrainingArguments(tmp_path, remove_unused_columns=False, **settings)


@pytest.fixture
def dataset(tmp_path):
    return StreamingDataset(local=write_ids(tmp_path / "data", 31))


@pytest.fixture
def batches_of(args, dataset):
    def read(**options):
        trainer = StreamingTrainer(torch.nn.Linear(1, 1), args, eval_dataset=dataset, **options)
        return list(trainer.get_eval_dataloader())

    return read


def rows(batches, name="input_ids"):
    return [
        row[mask == 1].tolist()
        for batch in batches
        for row, mask in zip(batch[name], batch["attention_mask"], strict=True)
    ]


def in_pieces(ids, length=16):
    return [ids[at : at + length] for at in range(0, len(ids), length)]


@pytest.mark.parametrize("overlong", [None, "truncate", "drop"])
def test_a_long_document_is_split_unless_the_user_said_otherwise(batches_of, overlong):
    doubled = {"input_ids": lambda ids: {"input_ids": ids, "weight": 2.0 * ids, "size": len(ids)}}
    batches = batches_of(transforms=doubled, pack=Pack(16, overlong=overlong, per_token=["weight"]))
    kept = [own for own in DOCUMENTS if overlong != "drop" or len(own) <= 16]
    pieces = [(piece, len(own)) for own in kept for piece in in_pieces(own)[: overlong and 1]]
    assert rows(batches) == [piece for piece, _ in pieces]
    assert rows(batches, "labels") == [[-100, *piece[1:]] for piece, _ in pieces]
    assert rows(batches, "weight") == [[2 * token for token in piece] for piece, _ in pieces]
    assert torch.cat([own["size"] for own in batches]).tolist() == [size for _, size in pieces]


def test_a_bad_sample_has_no_stand_in(batches_of):
    def fussy(ids):
        if len(ids) % 3 == 0:
            raise ValueError("damaged")
        return ids

    batches = batches_of(transforms={"input_ids": fussy}, on_error="skip", **PADDED)
    assert rows(batches) == [own for own in DOCUMENTS if len(own) % 3]
    assert {len(batch["input_ids"]) for batch in batches[:-1]} == {8}


def test_a_generators_rows_all_come_in_order(batches_of):
    def windows(ids):
        yield from in_pieces(ids, 4)[1:]

    expected = [piece for own in DOCUMENTS for piece in in_pieces(own, 4)[1:]]
    assert rows(batches_of(transforms={"input_ids": windows}, **PADDED)) == expected
    flat = batches_of(transforms={"input_ids": windows}, flat=["input_ids"])
    parts = [np.split(own["input_ids"].numpy(), own["input_ids_offsets"][1:-1]) for own in flat]
    assert [part.tolist() for own in parts for part in own] == expected


def test_a_function_may_draw_but_keeps_no_state(batches_of):
    drawn = {"transforms": {"input_ids": lambda ids: np.tile(ids, random.randint(1, 9))}}
    assert rows(batches_of(**drawn, pack=Pack(16))) == rows(batches_of(**drawn, pack=Pack(16)))
    calls = itertools.count(1)
    with pytest.raises(ValueError, match="another number of rows"):
        batches_of(transforms={"input_ids": lambda ids: np.tile(ids, next(calls))}, pack=Pack(16))


@pytest.mark.parametrize("method", ["get_train_dataloader", "_get_train_sampler"])
def test_a_loader_or_sampler_that_would_be_replaced_is_refused(args, dataset, method):
    theirs = type("Theirs", (Trainer,), {method: lambda *_: None})
    mixed = type("Mixed", (StreamingTrainerMixin, theirs), {})
    with pytest.raises(TypeError, match=f"never call `Theirs.{method}`"):
        mixed(torch.nn.Linear(1, 1), args, None, dataset)
    mixed(torch.nn.Linear(1, 1), args, None, [1, 2])


def test_a_data_set_for_evaluation_is_refused_for_counted_training(args, dataset):
    uneven = StreamingDataset(local=dataset.streams[0].local, evaluation=True)
    options = {"transforms": {"input_ids": lambda ids: (yield ids)}, **PADDED}
    trainer = StreamingTrainer(torch.nn.Linear(1, 1), args, train_dataset=uneven, **options)
    with pytest.raises(ValueError, match="train without it"):
        trainer.get_train_dataloader()


def test_a_subclass_may_wrap_our_loader_but_not_group_by_length(args, dataset):
    class Wrapping(StreamingTrainer):
        def get_train_dataloader(self):
            return super().get_train_dataloader()

    trainer = Wrapping(torch.nn.Linear(1, 1), args, train_dataset=dataset)
    assert len(trainer.get_train_dataloader()) == 4
    args.train_sampling_strategy = "group_by_length"
    with pytest.raises(ValueError, match="pass `bucket`"):
        trainer.get_train_dataloader()


@pytest.mark.parametrize(
    "options",
    [
        PADDED,
        {"pack": Pack(128), "attend_across_documents": True},
        {"data_collator": lambda rows: {"input_ids": [row["input_ids"] for row in rows]}},
    ],
)
def test_streams_own_options_hold_in_training_and_in_evaluation(args, dataset, options):
    def opened():
        doubled = {"input_ids": lambda ids: 2 * ids}
        own = [{"exclude": range(3, 31)}, {"subset": range(5, 9), "transforms": doubled}]
        return StreamingDataset(
            streams=[Stream(local=dataset.streams[0].local, **it) for it in own]
        )

    def tokens(loader):
        rows = (row for batch in loader for row in batch["input_ids"])
        return sorted(token for row in rows for token in row.tolist() if token)

    data = {"train_dataset": opened(), "eval_dataset": opened()}
    trainer = StreamingTrainer(torch.nn.Linear(1, 1), args, **data, **options)
    expected = joined(DOCUMENTS[:3]) + [2 * token for token in joined(DOCUMENTS[5:9])]
    assert tokens(trainer.get_eval_dataloader()) == sorted(expected)
    assert tokens(trainer.get_train_dataloader()) == sorted(expected)
