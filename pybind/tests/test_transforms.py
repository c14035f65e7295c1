"""Steps on Rust's threads, with `tokenizers` and numpy as the oracles."""

import pickle
import shutil
import traceback

import numpy as np
import pytest
import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from documents import END, bert, gpt2, open_rank, paragraphs, unpadded, write, write_texts
from mds_streaming import Pack, Pad, StreamingDataLoader
from mds_streaming.transforms import Apply, FromBytes, Tokenize
from support import batch_ids, start_light

PAD = {"input_ids": Pad()}


@pytest.fixture
def texts(tmp_path):
    return write_texts(tmp_path / "texts", paragraphs())


def test_the_ids_are_the_packages_however_the_tokenizer_is_given(texts, served):
    oracle = Tokenizer.from_file(gpt2())
    expected = [[*oracle.encode(text).ids, 50256] for text in paragraphs()]
    served.root.mkdir(exist_ok=True)
    shutil.copy(gpt2(), served.root / "tokenizer.json")
    oracle.enable_truncation(3)
    for given in [gpt2(), served.url, oracle, PreTrainedTokenizerFast(tokenizer_file=gpt2())]:
        transform = pickle.loads(pickle.dumps(Tokenize(given, eos_text=END)))
        batches = list(open_rank(texts).batches(transforms={"text": transform}, pad=PAD))
        assert unpadded(batches) == expected
        assert list(batches[0]) == ["attention_mask", "id", "input_ids"]


@pytest.mark.parametrize("max_length", [3, 16, 512])
def test_max_length_cuts_as_transformers_does(texts, max_length):
    oracle = PreTrainedTokenizerFast(tokenizer_file=bert())
    transform = Tokenize(bert(), max_length=max_length)
    batches = open_rank(texts).batches(transforms={"text": transform}, pad=PAD)
    assert (
        unpadded(batches) == oracle(paragraphs(), truncation=True, max_length=max_length).input_ids
    )


CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD = r"[^\r\n\p{L}\p{N}]?"
MARKS = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
PATTERNS = {
    "llama": rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{MARKS}|{SPACES}",
    "qwen": rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}|{MARKS}|{SPACES}",
    "o200k": rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}",
}


@pytest.mark.parametrize("name", PATTERNS)
def test_characters_that_differ_only_in_a_context_get_the_packages_ids(tmp_path, name):
    odd = "\u017f\u212a\u0130\u0131\u00df\ufb06\u01c5"
    forms = ["it'{0}x", "IT'{0}X y", "we'{0}e", "a'l{0}a", "{0}'s{0}", "1{0}2"]
    documents = [form.format(character) for character in odd for form in forms]
    oracle = Tokenizer(models.BPE())
    oracle.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    # Trained without the pattern, it has merges across every place where a word may end.
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    oracle.train_from_iterator(documents, trainer)
    split = pre_tokenizers.Split(Regex(PATTERNS[name]), "isolated")
    oracle.pre_tokenizer = pre_tokenizers.Sequence([split, oracle.pre_tokenizer])
    dataset = open_rank(write_texts(tmp_path / "odd", documents))
    batches = dataset.batches(transforms={"text": Tokenize(oracle)}, pad=PAD)
    assert unpadded(batches) == [oracle.encode(text).ids for text in documents]


def test_a_prompt_is_shared_by_chosen_and_rejected_and_never_trained_on(tmp_path):
    row = {"prompt": "Two and two is", "chosen": " four.", "rejected": " a rather large number."}
    folder = write(tmp_path / "pairs", dict.fromkeys(row, "str"), [row, row | {"prompt": "It is"}])
    answers = ["chosen", "rejected"]
    chain = {("prompt", name): Tokenize(gpt2(), eos_text=END, output=name) for name in answers}
    pad = {name: Pad(mask=f"{name}_mask") for name in answers}
    (batch,) = open_rank(folder).batches(transforms=chain, pad=pad)
    encode = Tokenizer.from_file(gpt2()).encode
    for name in answers:
        answer = [*encode(row[name]).ids, 50256]
        assert batch[name][0].tolist() == encode(row["prompt"]).ids + answer
        assert batch[f"{name}_labels"].tolist() == [
            [-100] * 4 + answer,
            [-100] * 2 + answer + [-100] * 2,
        ]
    assert "prompt" not in batch


def test_a_pair_has_the_tokenizers_special_tokens_around_both(tmp_path):
    row = {"prompt": "hello there", "answer": " good day"}
    dataset = open_rank(write(tmp_path / "pair", dict.fromkeys(row, "str"), [row]))
    (batch,) = dataset.batches(transforms={("prompt", "answer"): Tokenize(bert())})
    whole = Tokenizer.from_file(bert()).encode("hello there good day").ids
    assert batch["input_ids"].tolist() == [whole]
    assert batch["labels"].tolist() == [[-100] * 3 + whole[3:]]
    with pytest.raises(ValueError, match='must be named "ids_labels"'):
        list(
            dataset.batches(
                transforms={("prompt", "answer"): Tokenize(bert(), output=["ids", "y"])}
            )
        )
    for setting in [{"truncation_side": "left"}, {"split_special_tokens": True}]:
        with pytest.raises(ValueError, match=next(iter(setting))):
            Tokenize(PreTrainedTokenizerFast(tokenizer_file=bert(), **setting), max_length=9)


def sentencepiece():
    """It puts a space before a text, and a BOS."""
    vocabulary = {token: at for at, token in enumerate([*"▁\n:Aeinorswy", "▁y", "<s>", "</s>"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "y")]))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.add_special_tokens(["<s>", "</s>"])
    bos = [("<s>", vocabulary["<s>"])]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=bos)
    return tokenizer


@pytest.mark.parametrize(
    ("prompt", "answer", "max_length", "ignored", "trained"),
    [
        ("A:\n", "yes", None, "<s>▁A:\n", "yes</s>"),
        ("A: ", "yes", None, "<s>▁A:", "▁yes</s>"),
        ("<s>A:", "no</s>", None, "<s>A:", "no</s>"),
        ("A:", "no", 7, "<s>▁A:", "no</s>"),
        ("A:", "no", 6, "<s>▁A:", "no"),
        ("A:", "no", 5, "<s>▁A:", "n"),
    ],
)
def test_a_pair_is_one_text_with_one_bos_and_an_end_only_if_it_is_whole(
    tmp_path, prompt, answer, max_length, ignored, trained
):
    tokenizer, row = sentencepiece(), {"prompt": prompt, "answer": answer}
    dataset = open_rank(write(tmp_path / "pair", dict.fromkeys(row, "str"), [row]))
    transform = Tokenize(tokenizer, "<s>", "</s>", max_length)
    (batch,) = dataset.batches(transforms={("prompt", "answer"): transform})
    ids, is_ignored = batch["input_ids"][0], batch["labels"][0] == -100
    parts = [ids[is_ignored].tolist(), ids[~is_ignored].tolist()]
    assert ["".join(map(tokenizer.id_to_token, part)) for part in parts] == [ignored, trained]


def test_a_text_has_one_bos_whoever_adds_it(tmp_path):
    dataset = open_rank(write_texts(tmp_path / "texts", ["no", "<s>no"]))
    batches = dataset.batches(transforms={"text": Tokenize(sentencepiece(), "<s>")}, pad=PAD)
    plain = sentencepiece().encode
    assert unpadded(list(batches)) == [plain("no").ids, plain("<s>no").ids[1:]]


def test_a_functions_stop_iteration_is_not_the_end_of_the_data(texts):
    with pytest.raises(RuntimeError, match=r"StopIteration.*sample id 0"):
        list(open_rank(texts).batches(transforms={"id": lambda _: next(iter([]))}))


def test_bytes_become_arrays_that_are_flattened_and_cast(tmp_path):
    arrays = [np.arange(2 * rows, dtype=np.uint16).reshape(rows, 2) for rows in [3, 0, 1]]
    folder = write(
        tmp_path / "raw", {"raw": "bytes"}, [{"raw": array.tobytes()} for array in arrays]
    )
    transform = FromBytes(np.uint16, (-1, 2), output="pairs")
    (batch,) = open_rank(folder).batches(
        transforms={"raw": transform}, flat=["pairs"], dtypes={"pairs": torch.int64}
    )
    assert batch["pairs"].dtype == np.int64 and np.array_equal(
        batch["pairs"], np.concatenate(arrays)
    )
    assert batch["pairs_offsets"].tolist() == [0, 3, 3, 4]
    with pytest.raises(ValueError, match=r"sample id 0.* 12 bytes"):
        list(open_rank(folder).batches(transforms={"raw": FromBytes("int64")}))


def test_functions_go_before_between_and_after_native_transforms(texts):
    oracle = PreTrainedTokenizerFast(tokenizer_file=gpt2())
    expected = [ids[::-1] for ids in oracle([text.upper() for text in paragraphs()]).input_ids]
    mixed = [str.upper, Tokenize(gpt2()), lambda ids: ids[::-1]]
    in_python = [str.upper, oracle.encode, lambda ids: {"input_ids": ids[::-1], "kind": {1}}]
    for chain in [mixed, in_python]:
        batches = list(open_rank(texts).batches(transforms={"text": chain}, pad=PAD))
        assert unpadded(batches) == expected
    assert batches[0]["kind"] == [{1}] * 4

    both = Apply(lambda number, text: (torch.tensor([number, 1]), len(text) / 2), output=["a", "b"])
    batch = next(open_rank(texts).batches(transforms={("id", "text"): both}))
    assert batch["a"].tolist() == [[number, 1] for number in range(4)]
    assert batch["b"].tolist() == [len(text) / 2 for text in paragraphs(4)]


def test_draws_are_the_same_on_any_threads_and_ranks_and_after_a_resume(texts):
    transforms = {"text": lambda _, rng: rng.random()}

    def draws(batches):
        return {
            int(number): draw
            for batch in batches
            for number, draw in zip(batch["id"], batch["text"], strict=True)
        }

    def make(batch_size, rank=0, ranks=1):
        return open_rank(texts, batch_size, rank, ranks, shuffle=True)

    dataset = make(8)
    first, second = (draws(dataset.batches(transforms=transforms, threads=1)) for _ in range(2))
    assert len({*first.values(), *second.values()}) == 400
    halves = [draws(make(4, rank, 2).batches(transforms=transforms, threads=3)) for rank in (0, 1)]
    assert halves[0] | halves[1] == first

    batches = make(8).batches(transforms=transforms)
    before = draws([next(batches), next(batches)])
    resumed = make(8).batches(transforms=transforms)
    resumed.load_state_dict(batches.state_dict())
    assert before | draws(resumed) == first


def fussy(number):
    if number % 10 == 3:
        raise KeyError("unlucky")
    return number


def test_a_bad_sample_raises_its_own_exception_with_its_place(texts):
    batches = open_rank(texts, 2).batches(transforms={"id": fussy})
    assert next(batches)["id"].tolist() == [0, 1]
    with pytest.raises(KeyError) as caught:
        next(batches)
    message = "".join(traceback.format_exception_only(caught.value))
    assert "sample id 3" in message and "stream 0" in message and "shard.00000.mds" in message
    assert caught.traceback[-1].name == "fussy"
    assert batches.state_dict()["sample_in_epoch"] == 2


def test_skipping_counts_logs_and_keeps_batches_full_and_ranks_level(texts, caplog):
    for rank in range(2):
        dataset = open_rank(texts, 4, rank, 2)
        batches = list(dataset.batches(transforms={"id": fussy}, on_error="skip"))
        assert [len(batch["text"]) for batch in batches] == [4] * 25
        read = batch_ids(batches)
        assert [text for batch in batches for text in batch["text"]] == [
            paragraphs()[at] for at in read
        ]
        assert set(read) >= {number for number in range(rank, 200, 2) if number % 10 != 3}
        assert dataset.stats()["skipped_samples"] == 20 * rank
    assert caplog.text.count("unlucky") == 20 and "sample id 193" in caplog.text


def test_skipping_in_packing_leaves_out_just_the_bad_documents(texts):
    dataset = open_rank(texts)
    transforms = {"id": Apply(lambda number: [fussy(number) + 1] * 3, output="input_ids")}
    batches = dataset.batches(transforms=transforms, pack=Pack(8), on_error="skip")
    tokens = np.concatenate([batch["input_ids"].ravel() for batch in batches])
    assert sorted(tokens[tokens > 0] - 1) == [
        at for at in range(200) if at % 10 != 3 for _ in "123"
    ]
    assert dataset.stats()["skipped_samples"] == 20


@pytest.mark.parametrize(
    ("pack", "count"), [(None, None), (Pack(8, "id"), False), (Pack(8, "id"), True)]
)
def test_a_transform_that_always_fails_is_an_error_even_when_skipping(texts, pack, count):
    options = {"transforms": {"id": lambda _: 1 / 0}, "pack": pack, "count": count, "steps": 5}
    with pytest.raises(ValueError, match="division by zero"):
        list(open_rank(texts).batches(**options, on_error="skip"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"transforms": {"body": str.upper}}, "no column"),
        ({"transforms": {"id": "upper"}}, "must be a function"),
        ({"transforms": {"id": Tokenize}}, "must be a function"),
        ({"transforms": [str.upper]}, "must map columns"),
        ({"transforms": {"text": Apply(len, output="id")}}, "two values named"),
        ({"transforms": {"id": FromBytes("uint8")}, "on_error": "skip"}, "needs bytes"),
        ({"on_error": "ignore"}, "raise or skip"),
        ({"pack": 8}, "like `Pack"),
        ({"pack": Pack(0)}, "from 1 to"),
        ({"pack": Pack(8, method="first")}, "concat or best_fit"),
        ({"pack": Pack(8, column="text")}, "packing needs numbers"),
        ({"pack": Pack(8), "pad": PAD}, "one length"),
        ({"bucket": 4}, "needs `pad`"),
        ({"steps": -1}, "non-negative"),
    ],
)
def test_wrong_arguments_are_named(texts, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        list(open_rank(texts).batches(**options))


def test_a_loader_gives_the_same_batches_as_tensors(texts):
    options = {"transforms": {"text": Tokenize(bert(), max_length=32)}, "pad": PAD}
    loader = StreamingDataLoader(open_rank(texts), num_workers=2, **options)
    batches = list(loader)
    assert len(loader) == len(batches) == 50 and isinstance(batches[0]["input_ids"], torch.Tensor)
    assert unpadded(batches) == unpadded(open_rank(texts).batches(**options))
    for wrong, cause in [
        ({"batch_size": 3}, "`batch_size`"),
        ({"workers": 1, "num_workers": 2}, "the same option"),
        ({"prefetch": 1, "num_workers": 2, "prefetch_factor": 2}, "only one"),
    ]:
        with pytest.raises(ValueError, match=cause):
            StreamingDataLoader(open_rank(texts), **options, **wrong)


def test_a_program_ends_cleanly_while_its_functions_are_running(texts):
    script = """
        import time
        dataset = StreamingDataset(local=sys.argv[1], batch_size=2)
        transforms = {"id": lambda _: time.sleep(0.001)}
        batches = dataset.batches(transforms=transforms, steps=10**9, prefetch=1000)
        next(batches)
    """
    for process in [start_light(script, texts) for _ in range(4)]:
        assert process.communicate(timeout=60) == ("", "") and process.returncode == 0
