"""Tokenising, with the `tokenizers` package as the oracle."""

import inspect
import random
import shlex
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from command import lines
from support import files, hub_tokenizer, installed

GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"
PIECES = [
    " ",
    "  ",
    "\n",
    "\r\n",
    "'s",
    "'LL",
    "a",
    "É",
    "e\u0301",
    "12",
    "中",
    "🙂",
    "\0",
    "ΟΣ",
    "\x85",
]
PIECES += ["<|endoftext|>", "[SEP]", "x" * 120, "\u061d", "\U000111c9", "hello"]


def texts():
    draw, code = random.Random(0), inspect.getsource(inspect)
    codes = [*range(0xD800), *range(0x10000, 0x12000)]
    return [
        *(code[at : at + 3000] for at in range(0, 60_000, 3000)),
        *("".join(draw.choices(PIECES, k=draw.randrange(1, 12))) for _ in range(3000)),
        *(
            " ".join(f"a{chr(it)}b" for it in codes[at : at + 16])
            for at in range(0, len(codes), 16)
        ),
    ]


def ids_of(path, documents):
    return [it.ids for it in Tokenizer.from_file(str(path)).encode_batch(documents)]


@pytest.mark.parametrize("model", [GPT2, BERT])
def test_each_document_is_a_sample_with_the_packages_ids(mds, model):
    documents, path = texts(), hub_tokenizer(model)
    mds.put("in.jsonl", lines({"id": at, "body": text} for at, text in enumerate(documents)))
    rows = mds.convert(f"in.jsonl --tokenizer {path} --text-column body --token-type uint16")
    assert mds.report["columns"] == {"id": "int", "tokens": "ndarray:uint16"}
    assert rows == [{"id": at, "tokens": ids} for at, ids in enumerate(ids_of(path, documents))]


def test_a_vocabulary_that_lacks_bytes_gives_the_packages_ids_and_is_never_truncated(mds):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    tokenizer.train_from_iterator(
        texts()[:20], trainers.BpeTrainer(vocab_size=300, show_progress=False)
    )
    expected = [it.ids for it in tokenizer.encode_batch(texts()[:99])]
    tokenizer.enable_truncation(5)
    mds.put("own/tokenizer.json", tokenizer.to_str())
    mds.put("in.jsonl", lines({"text": text} for text in texts()[:99]))
    assert [it["tokens"] for it in mds.convert("in.jsonl --tokenizer own")] == expected


def packed(documents, length, wraps):
    waiting = []
    for ids in documents:
        waiting += ids
        while len(waiting) >= length:
            yield {"tokens": waiting[:length]}
            waiting = waiting[length:] if wraps else []


@pytest.mark.parametrize(
    ("model", "flags", "before", "after"),
    [
        (GPT2, "--eos-text '<|endoftext|>'", [], [50256]),
        (GPT2, "--bos-text '<|endoftext|>' --eos-text . --no-wrap", [50256], [13]),
        (BERT, "", [], []),
    ],
)
def test_documents_are_packed_as_llm_foundry_does(mds, model, flags, before, after):
    documents, path = [*texts()[:2000], ""] * 4, hub_tokenizer(model)
    mds.put("in.jsonl", lines({"text": text, f"key{at}": 1} for at, text in enumerate(documents)))
    line = f"in.jsonl --tokenizer {path} --concat-tokens 128 --size-limit 99kb {flags}"
    # A text that begins with its BOS gets no second one.
    marked = [before * (ids[:1] != before) + ids + after for ids in ids_of(path, documents)]
    assert mds.convert(f"{line} --threads 5") == list(packed(marked, 128, "wrap" not in flags))
    assert mds.report["columns"] == {"tokens": "ndarray:int32"} and not mds.told
    assert "wrap" in flags or mds.report["tokens_left"] == sum(map(len, marked)) % 128
    mds(f"convert {line} --threads 1 --out one")
    assert files(mds.folder / "one") == files(mds.folder / "out")


def test_a_tokenizer_is_found_by_its_name_on_the_hub(mds, served):
    mds.put(f"served/{GPT2}/resolve/main/tokenizer.json", Path(hub_tokenizer(GPT2)).read_bytes())
    line, hub = f"{mds.put('in.txt', 'Hello')} --tokenizer {GPT2}", {"HF_ENDPOINT": served.url}
    assert mds.convert(line, HF_TOKEN="secret", **hub) == [{"tokens": [15496]}]
    assert served.requests[0].headers["Authorization"] == "Bearer secret"
    assert mds.convert(line, HF_HUB_OFFLINE="1", HF_HUB_CACHE=installed("hub")) == [
        {"tokens": [15496]}
    ]
    assert "404" in mds.refusal(f"{line}x", **hub) and "no file" in mds.told


@pytest.mark.parametrize("fault", ["reset", 429, 503])
def test_hugging_faces_cache_serves_while_the_hub_is_away(mds, served, fault):
    served.fault = lambda _: fault
    line = f"{mds.put('in.txt', 'Hello')} --tokenizer {GPT2}"
    variables = {"HF_ENDPOINT": served.url, "HF_HUB_CACHE": installed("hub")}
    assert mds.convert(line, **variables) == [{"tokens": [15496]}] and "is away" in mds.told
    served.requests.clear()
    assert mds.convert(line, TRANSFORMERS_OFFLINE="1", **variables) == [{"tokens": [15496]}]
    assert served.requests == []


@pytest.mark.parametrize(
    ("record", "flags", "cause"),
    [
        ({"text": "a"}, "--token-type int16", "go up to 50256, which int16 can't hold"),
        ({"body": "a"}, "", 'no key "text": its first record has {"body"}'),
        ({"text": None}, "", 'line 1: the record has no text under "text"'),
        ({"text": ""}, "", "line 1: the text has no tokens"),
        ({"text": "a", "tokens": 1}, "", "two columns named"),
        ({"text": "a"}, "--concat-tokens 2 --select text", "tokens alone"),
    ],
)
def test_what_cannot_be_tokenised_is_refused(mds, record, flags, cause):
    tokenizer = shlex.quote(hub_tokenizer(GPT2))
    assert cause in mds.refusal(
        f"- --strict --tokenizer {tokenizer} {flags}", input=lines([record]).encode()
    )


def test_a_file_that_is_no_tokenizer_is_named(mds):
    assert "t.json is no tokenizer.json" in mds.refusal(f"- --tokenizer {mds.put('t.json', '{}')}")
    assert "missing.json: No such file" in mds.refusal("- --tokenizer missing.json")
