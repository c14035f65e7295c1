"""A thread takes many samples at a time. No result may show how many, or which thread it was."""

import numpy as np
import pytest

from documents import gpt2, open_rank, paragraphs, write_ids, write_texts
from mds_streaming import Pack, Pad
from mds_streaming.transforms import Tokenize

TEXTS = [f"{number} {text}" for number, text in enumerate(paragraphs(100) * 10)]
THREADS = [{"threads": 2}, {"threads": 5, "prefetch": 1}, {"threads": 64}]


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    return write_texts(tmp_path_factory.mktemp("texts"), TEXTS)


@pytest.fixture(scope="module")
def tokenize():
    return Tokenize(gpt2())


def number_of(text):
    return int(text.split()[0])


def read(folder, **options):
    dataset = open_rank(folder, 50, shuffle=True)
    batches = [batch["input_ids"].tolist() for batch in dataset.batches(**options)]
    return batches, dataset.stats()["sample_bytes"]


@pytest.mark.parametrize("count", [False, True])
def test_ready_ids_are_packed_alike_by_one_thread_and_by_a_pool(tmp_path, count):
    folder = write_ids(tmp_path, 600)
    options = {"pack": Pack(32), "count": count}
    alone = read(folder, threads=1, **options)
    assert all(read(folder, **threads, **options) == alone for threads in THREADS)


@pytest.mark.parametrize(
    "lanes", [{"pad": {"input_ids": Pad()}}, {"pack": Pack(64), "count": False}]
)
def test_functions_before_a_tokenizer_give_what_stored_results_do(texts, tokenize, tmp_path, lanes):
    stored = write_texts(tmp_path, [text.swapcase() for text in TEXTS])
    chain = [str.encode, bytes.decode, lambda text: np.str_(text), str.swapcase, tokenize]
    expected, _ = read(stored, transforms={"text": tokenize}, **lanes)
    for threads in [{"threads": 1}, *THREADS]:
        assert read(texts, transforms={"text": chain}, **threads, **lanes)[0] == expected


@pytest.mark.parametrize("threads", THREADS)
def test_a_function_gets_each_kept_sample_once(texts, tokenize, threads):
    seen = []

    def note(text):
        seen.append(number_of(text))
        return text

    options = {"where": "id >= 300", "pack": Pack(64), "count": False}
    read(texts, transforms={"text": [note, tokenize]}, **threads, **options)
    assert sorted(seen) == list(range(300, 1000))


@pytest.mark.parametrize("threads", THREADS)
def test_a_failure_among_many_calls_is_its_own_samples(texts, tokenize, threads):
    def fail(text):
        if number_of(text) == 777:
            raise KeyError("no such word")
        return text

    options = {"transforms": {"text": [fail, tokenize]}, "pad": {"input_ids": Pad()}, **threads}
    given = []
    with pytest.raises(KeyError, match="no such word") as failure:
        for batch in open_rank(texts, 50).batches(**options):
            given += batch["id"].tolist()
    assert given == list(range(750)) and "777" in "".join(failure.value.__notes__)

    skipping = open_rank(texts, 50).batches(on_error="skip", **options)
    given = np.concatenate([batch["id"] for batch in skipping])
    assert np.flatnonzero(given != np.arange(1000)).tolist() == [777]


@pytest.mark.parametrize("threads", THREADS)
def test_batches_count_the_bytes_that_iteration_does(texts, tokenize, threads):
    dataset = open_rank(texts, 50)
    assert len(list(dataset)) == len(TEXTS)
    options = {"transforms": {"text": tokenize}, **threads}
    for lanes in [{"pad": {"input_ids": Pad()}}, {"pack": Pack(64), "count": False}]:
        assert read(texts, **options, **lanes)[1] == dataset.stats()["sample_bytes"]
