"""What `Pack` does with conversations, long documents and other columns."""

import json
import re
from itertools import islice

import numpy as np
import pytest
from tokenizers import Tokenizer

from documents import END, gpt2, open_rank, write
from mds_streaming import Mixture, Pack, Pad, Stream, StreamingDataset
from mds_streaming.transforms import Chat, Tokenize

BOTH_WAYS = pytest.mark.parametrize("count", [True, False])


def pieces_of(batches, name="input_ids"):
    return sorted(
        row[own == piece].tolist()
        for batch in batches
        for row, own in zip(batch[name], batch["sequence_id"], strict=True)
        for piece in range(own.max() + 1)
    )


def write_pairs(folder, words):
    """Each word is one token."""
    samples = [{"prompt": " a" * prompt, "answer": " b" * answer} for prompt, answer in words]
    return write(folder, {"prompt": "str", "answer": "str"}, samples)


def of_pairs(dataset, pack, **options):
    transforms = {("prompt", "answer"): Tokenize(gpt2(), eos_text=END)}
    return dataset.batches(transforms=transforms, pack=pack, **options)


@BOTH_WAYS
def test_conversations_stay_whole_and_a_few_long_ones_are_truncated(tmp_path, count):
    folder = write_pairs(tmp_path / "pairs", [(5, 4)] * 300 + [(10, 24), (40, 1)])

    def lengths_with(**options):
        dataset = open_rank(folder)
        lengths = [len(it) for it in pieces_of(of_pairs(dataset, Pack(32, **options), count=count))]
        assert dataset.stats()["overlong_samples"] == 2
        return sorted(lengths)

    assert lengths_with() == [10] * 300 + [32]
    assert lengths_with(overlong="drop") == [10] * 300
    assert sum(lengths_with(overlong="split")) == 3000 + 35 + 42
    assert len(lengths_with(method="concat")) > 350


@BOTH_WAYS
def test_losing_much_is_an_error_unless_it_was_chosen(tmp_path, count):
    folder = write_pairs(tmp_path / "pairs", [(5, 4), (5, 40)] * 20)
    with pytest.raises(ValueError, match=r"would lose \d+\.\d% of the trained tokens"):
        list(of_pairs(open_rank(folder), Pack(32), count=count))
    chosen = of_pairs(open_rank(folder), Pack(32, overlong="truncate"), count=count)
    assert sorted(map(len, pieces_of(chosen))) == [10] * 20 + [32] * 20
    evaluated = of_pairs(open_rank(folder, evaluation=True), Pack(32), count=count)
    assert sum(map(len, pieces_of(evaluated))) == 20 * (10 + 46)


@BOTH_WAYS
def test_a_run_keeps_the_method_that_it_began_with(tmp_path, count):
    folder = write_pairs(tmp_path / "pairs", [(5, 4)] * 99)
    batches = of_pairs(open_rank(folder), Pack(32, method="concat"), steps=5, count=count)
    next(batches)
    resumed = open_rank(folder)
    resumed.load_state_dict(batches.state_dict())
    assert pieces_of(of_pairs(resumed, Pack(32), steps=5)) == pieces_of(batches)


def test_longer_rows_at_a_resume_take_in_what_is_left_whole(tmp_path):
    samples = [{"input_ids": np.full(5 + at % 40, at, np.int32)} for at in range(200)]
    folder = write(tmp_path / "ids", {"input_ids": "ndarray:int32"}, samples)
    options = {"method": "best_fit", "overlong": "truncate"}
    batches = open_rank(folder, shuffle=True).batches(pack=Pack(20, **options))
    before = pieces_of([next(batches) for _ in range(9)])
    resumed = open_rank(folder, shuffle=True)
    resumed.load_state_dict(batches.state_dict())
    after = pieces_of(resumed.batches(pack=Pack(64, **options)))
    assert sorted(piece[0] for piece in before + after) == list(range(200))
    assert all(len(piece) == 5 + piece[0] % 40 for piece in after)


@pytest.fixture
def columns(tmp_path):
    def sample(at):
        ids = np.arange(1, at % 11 + 2, dtype=np.int32) + 100 * at
        each = {"weight": ids / 2, "top": np.stack([ids, -ids], 1)}
        return {
            "input_ids": ids,
            **each,
            "id": at,
            "name": f"n{at}",
            "box": np.full((at % 3 + 1, 4), at),
        }

    kinds = {"input_ids": "ndarray", "weight": "ndarray", "top": "ndarray", "box": "ndarray"}
    return write(tmp_path / "columns", kinds | {"id": "int", "name": "str"}, map(sample, range(40)))


@BOTH_WAYS
@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_other_columns_follow_their_tokens_and_their_pieces(columns, method, count):
    pack = Pack(8, method=method, per_token=["weight", "top"])
    for batch in open_rank(columns, 3).batches(
        columns=["input_ids", "id", "name", "box"], pack=pack, count=count
    ):
        ids = batch["input_ids"]
        assert np.array_equal(batch["weight"], ids / 2)
        assert np.array_equal(batch["top"], np.stack([ids, -ids], 2))
        firsts = (ids[(batch["position_ids"] == 0) & (batch["sequence_id"] >= 0)] // 100).tolist()
        assert batch["id"].tolist() == firsts and batch["name"] == [f"n{at}" for at in firsts]
        boxes = np.split(batch["box"], batch["box_offsets"][1:-1])
        assert [it.tolist() for it in boxes] == [[[at] * 4] * (at % 3 + 1) for at in firsts]


def test_only_columns_that_are_named_or_made_come_along(columns):
    batch = next(open_rank(columns).batches(transforms={"id": lambda at: at * 2}, pack=Pack(64)))
    assert batch["id"].sum() > 0 and not batch.keys() & {"name", "box", "weight"}
    with pytest.raises(ValueError, match=r"has 2 ids, but 4 weight|has 1 ids, but 2 weight"):
        twice = {"weight": lambda own: own.repeat(2)}
        open_rank(columns).batches(transforms=twice, pack=Pack(8, per_token="weight"))


def test_a_batch_of_nothing_but_padding_has_the_same_columns(columns):
    dataset = open_rank(columns, 1, 63, 64)
    pack = Pack(64, method="best_fit", per_token=["top"])
    (batch,) = dataset.batches(columns=["input_ids", "id", "name", "box"], pack=pack)
    shapes = {name: np.shape(batch[name]) for name in ["top", "id", "name", "box", "box_offsets"]}
    assert shapes == {
        "top": (1, 64, 2),
        "id": (0,),
        "name": (0,),
        "box": (0, 4),
        "box_offsets": (1,),
    }
    assert batch["is_padding"].all()


def test_the_layout_for_transformers(tmp_path):
    samples = [{"input_ids": np.array(ids)} for ids in [[1, 2, 3], [4, 5, 6, 7], [8]]]
    folder = write(tmp_path / "three", {"input_ids": "ndarray:int64"}, samples)
    (batch,) = open_rank(folder, 2).batches(pack=Pack(5, layout="transformers"), tensors="torch")
    constants = {name: batch.pop(name) for name in ["max_length_q", "max_length_k", "use_cache"]}
    assert repr(list(constants.values())) == "[3, 3, False]"
    assert {name: array.tolist() for name, array in batch.items()} == {
        "input_ids": [[1, 2, 3, 4, 5], [6, 7, 8, 0, 0]],
        "labels": [[-100, 2, 3, -100, 5], [-100, 7, -100, -100, -100]],
        "position_ids": [[0, 1, 2, 0, 1], [0, 1, 0, 0, 1]],
        "seq_idx": [[0, 0, 0, 1, 1], [0, 0, 1, 2, 2]],
        "cu_seq_lens_q": [0, 3, 5, 7, 8, 10],
        "cu_seq_lens_k": [0, 3, 5, 7, 8, 10],
    }
    assert {str(batch[name].dtype) for name in ["seq_idx", "cu_seq_lens_q"]} == {"torch.int32"}


def test_prompts_are_padded_and_cut_on_the_left(columns):
    pad = {"input_ids": Pad(9, max_length=3, side="left")}
    batch = next(open_rank(columns).batches(columns=["input_ids"], pad=pad))
    assert batch["input_ids"].tolist() == [
        [9, 9, 1],
        [9, 101, 102],
        [201, 202, 203],
        [302, 303, 304],
    ]
    assert batch["attention_mask"].tolist() == [[0, 0, 1], [0, 1, 1], [1, 1, 1], [1, 1, 1]]
    with pytest.raises(ValueError, match="left or right"):
        Pad(side="top")


@pytest.mark.parametrize("options", [{"pack": Pack(16)}, {"pad": {"input_ids": Pad()}}])
@pytest.mark.parametrize("evaluation", [False, True])
def test_a_sample_with_nothing_to_learn_is_skipped_unasked(tmp_path, options, evaluation):
    dataset = open_rank(
        write_pairs(tmp_path / "pairs", [(2, 2)] * 9 + [(30, 2)]), evaluation=evaluation
    )
    transforms = {("prompt", "answer"): Tokenize(gpt2(), max_length=8)}
    batches = list(dataset.batches(transforms=transforms, **options))
    has_stand_in = "pad" in options and not evaluation
    assert sum((batch["labels"] != -100).sum() for batch in batches) == 2 * (9 + has_stand_in)
    assert dataset.stats()["skipped_samples"] == 1


@pytest.mark.parametrize("options", [{"pack": Pack(32)}, {"pad": {"input_ids": Pad()}}])
def test_a_state_keeps_the_date_that_a_template_prints(tmp_path, options):
    folder = write(
        tmp_path / "chats", {"chat": "json"}, [{"chat": [{"role": "user", "content": "a"}]}] * 99
    )

    def first_after(state):
        dataset = open_rank(folder)
        if state:
            dataset.load_state_dict(state)
        chat = Chat(gpt2(), "{{ strftime_now('%Y') }} a", train_on="all")
        batches = dataset.batches(transforms={"chat": chat}, steps=3, count=False, **options)
        return next(batches)["input_ids"][0, 0], batches.state_dict()

    _, state = first_after(None)
    state["mds_state"], found = re.subn(
        r'"date":\d+', f'"date":{35 * 366 * 86400}', state["mds_state"]
    )
    assert found == 1 and first_after(state)[0] == Tokenizer.from_file(gpt2()).token_to_id("2005")


def write_runs(folder, lengths):
    """No token comes twice, and each document counts up by one."""
    samples = (
        {"input_ids": np.arange(length) + 100 * number + 1, "weights": np.ones(length)}
        for number, length in enumerate(lengths)
    )
    return write(folder, {"input_ids": "ndarray:int64", "weights": "ndarray:float64"}, samples)


LENGTHS = np.random.default_rng(0).choice([1, 2, 3, 7, 12, 16, 17, 45], 120)


@BOTH_WAYS
@pytest.mark.parametrize("method", ["concat", "best_fit"])
@pytest.mark.parametrize(("multiple_of", "max_pieces"), [(1, None), (4, None), (1, 1), (2, 3)])
def test_shifted_rows_predict_each_token_once(tmp_path, count, method, multiple_of, max_pieces):
    shape = {"multiple_of": multiple_of, "max_pieces": max_pieces}
    pack = Pack(16, method=method, layout="shifted", per_token=["weights"], **shape)
    dataset = open_rank(write_runs(tmp_path / "runs", LENGTHS), shuffle=True, with_ids=True)
    predicted = []
    for batch in dataset.batches(pack=pack, count=count):
        ids, labels, ends = batch["input_ids"], batch["labels"], batch["cu_seq_lens"]
        has_label, is_token = labels != -100, ids > 0
        assert (labels[has_label] == ids[has_label] + 1).all()
        assert (batch["loss_mask"] == has_label).all() and batch["num_labels"] == has_label.sum()
        assert (batch["weights"] == is_token).all()
        assert (batch["sample_id"] == np.where(is_token, ids // 100, -1)).all()
        assert ((batch["sequence_id"] >= 0) == is_token).all()
        assert ends[-1] == ids.size and not (ends % multiple_of).any()
        assert (
            batch["position_ids"].ravel() == np.concatenate([*map(np.arange, np.diff(ends))])
        ).all()
        assert batch["max_seqlen"] == (16 if max_pieces else np.diff(ends).max())
        if max_pieces:
            assert batch["sequence_id"].max() < max_pieces
            assert len(ends) == len(ids) * (max_pieces + 1) + 1
        predicted += labels[has_label].tolist()
    due = [100 * number + 1 + at for number, own in enumerate(LENGTHS) for at in range(1, own)]
    assert sorted(predicted) == due


def test_shifted_labels_leave_the_prompt_out(tmp_path):
    dataset = open_rank(write_pairs(tmp_path / "pairs", [(3, 2)] * 8))
    [plain, shifted] = (next(of_pairs(dataset, Pack(16, layout=it))) for it in [None, "shifted"])
    assert (shifted["labels"][:, :-1] == plain["labels"][:, 1:]).all()
    assert shifted["num_labels"] == (plain["labels"] != -100).sum() > 0


@BOTH_WAYS
def test_a_resume_takes_another_shape_of_rows(tmp_path, count):
    folder, tokens, state = write_runs(tmp_path / "runs", LENGTHS), [], None
    packs = [Pack(16), Pack(16, multiple_of=4), Pack(24, max_pieces=2), Pack(16, multiple_of=8)]
    for pack, steps in zip(packs, [3, 3, 3, None], strict=True):
        dataset = open_rank(folder, shuffle=True)
        if state:
            dataset.load_state_dict(json.loads(state))
        batches = dataset.batches(pack=pack, count=count)
        for batch in islice(batches, steps):
            assert not (batch["cu_seq_lens"] % pack.multiple_of).any()
            tokens += batch["input_ids"][batch["sequence_id"] >= 0].tolist()
        state = json.dumps(batches.state_dict())
    assert len(set(tokens)) == len(tokens) == LENGTHS.sum()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"multiple_of": 5}, "must divide the row's length, 16"),
        ({"multiple_of": 0}, "must divide"),
        ({"max_pieces": 0}, "`max_pieces` must be from 1"),
        ({"layout": "shifted", "per_token": ["loss_mask"]}, "give `labels` that are -100"),
    ],
)
def test_a_shape_that_no_row_can_have_is_refused(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        open_rank(write_runs(tmp_path / "runs", [5])).batches(pack=Pack(16, **options))


def test_proportions_of_documents_are_refused_with_the_mixture_to_write(tmp_path):
    folders = [write_runs(tmp_path / str(own), [own] * 200) for own in [4, 40]]
    streams = [Stream(local=it, proportion=own) for it, own in zip(folders, [3, 1], strict=True)]
    with pytest.raises(ValueError, match=re.escape("mixture=Mixture({0: [3.0, 1.0]})")):
        StreamingDataset(streams=streams, batch_size=4).batches(pack=Pack(16), steps=10)
    dataset = StreamingDataset(streams=[Stream(local=it) for it in folders], batch_size=4)
    batches = dataset.batches(pack=Pack(16), steps=10)
    next(batches)
    dataset.streams[0].proportion, dataset.streams[1].proportion = 3, 1
    with pytest.raises(ValueError, match="`proportion` counts documents"):
        next(batches)
    streams, mixture = [Stream(local=it) for it in folders], Mixture({0: [3.0, 1.0]})
    dataset = StreamingDataset(streams=streams, mixture=mixture, batch_size=4, with_ids=True)
    batches = dataset.batches(pack=Pack(16), steps=10)
    assert np.mean([batch["stream_id"] for batch in batches]) == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("lengths", [[7, 30, 2, 11], [3, 20]])
def test_counted_rows_run_on_through_epochs_without_a_gap(tmp_path, lengths):
    folder, state, rows = write_runs(tmp_path / "runs", lengths), None, []
    for ranks, steps in [(1, 2), (2, 3), (4, 5), (2, 9)]:
        datasets = [
            StreamingDataset(
                local=folder, batch_size=4 // ranks, rank=it, world_size=ranks, ranks_per_node=ranks
            )
            for it in range(ranks)
        ]
        for dataset in datasets if state else []:
            dataset.load_state_dict(state)
        each = [dataset.batches(pack=Pack(16), steps=steps) for dataset in datasets]
        for batches in zip(*each, strict=True):
            rows += list(np.stack([own["input_ids"] for own in batches], 1).reshape(4, 16))
        state = [own.state_dict() for own in each]
    epoch = [100 * number + 1 + at for number, own in enumerate(lengths) for at in range(own)]
    assert np.concatenate(rows).tolist() == (epoch * 40)[: 36 * 16]
    for step in range(9):
        looked_up = datasets[0].samples_at(step, pack=Pack(16), steps=9)
        assert {*looked_up} == {*np.concatenate(rows[4 * step :][:4]) // 100}


@pytest.mark.parametrize("last", [5, 16, 22, 32])
@pytest.mark.parametrize(("steps", "length"), [(None, 16), (None, 24), (2, 16), (2, 24)])
def test_no_token_is_lost_by_a_resume_at_an_epochs_end(tmp_path, last, steps, length):
    folder = write_runs(tmp_path / "runs", [32, last])
    stopped = open_rank(folder, 2).batches(pack=Pack(16), steps=steps)
    batches = list(islice(stopped, 2))
    dataset = open_rank(folder, 2)
    dataset.load_state_dict(stopped.state_dict())
    resumed = dataset.batches(pack=Pack(length), steps=6)
    batches += resumed
    open_rank(folder, 2).load_state_dict(resumed.state_dict())
    tokens = np.concatenate([own["input_ids"][own["sequence_id"] >= 0] for own in batches]).tolist()
    epoch = [*range(1, 33), *range(101, 101 + last)]
    assert len(tokens) >= 3 * len(epoch)
    assert all(sorted(tokens[at * len(epoch) :][: len(epoch)]) == epoch for at in range(3))
