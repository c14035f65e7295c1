"""`mds show` and `batches.show()`: a page has what the batches had."""

import base64
import html
import io
import json
import os
import pty
import random
import re
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from documents import END, gpt2, open_rank, paragraphs, write, write_ids, write_texts
from mds_streaming import Bucket, Mixture, Pack, Pad, Stream, StreamingDataset
from mds_streaming import transforms as T
from pictures import saved, scene, write_images
from support import MDS


def ids_on(page):
    return [int(number) for number in re.findall(r"<b>id (\d+)</b>", page)]


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def made_texts(page):
    """What the model gets of each sample, or of each piece of a packed row."""
    return re.findall(r"<section class=made>.*?<div class=text>(.*?)</div>", page, re.DOTALL)


def numbers_in(markup, kind=r"\w*"):
    runs = re.findall(rf"<span class='{kind}'>([\d ]*)</span>", markup)
    return [int(number) for run in runs for number in run.split()]


def images_in(markup):
    files = re.findall(r"src='data:image/\w+;base64,([^']*)'", markup)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(file)))) for file in files]


def halves(ids):
    yield from np.array_split(ids, min(2, len(ids)))


PAD = {"input_ids": Pad()}
RUNS = {
    "padded": {"pad": PAD},
    "counted": {"pack": Pack(32)},
    "lanes": {"pack": Pack(32), "count": False, "steps": 30},
    "best fit": {"pack": Pack(32, method="best_fit", multiple_of=4), "steps": 30},
    "bucket": {"pad": PAD, "bucket": 4},
    "budget": {"pad": PAD, "bucket": Bucket(4, budget=128)},
    "generator": {"pad": PAD, "transforms": {"input_ids": halves}, "steps": 30},
}


@pytest.mark.parametrize("is_mixed", [False, True], ids=["one stream", "mixture"])
@pytest.mark.parametrize("run", RUNS)
def test_a_page_has_the_tokens_of_that_step_and_rank(tmp_path, run, is_mixed):
    folders = [write_ids(tmp_path / name, count) for name, count in [("a", 203), ("b", 90)]]
    options = RUNS[run] | ({"steps": 30} if is_mixed else {})

    def start(rank):
        mixed = {"streams": [Stream(local=it) for it in folders], "mixture": Mixture({0: [2, 1]})}
        data = mixed if is_mixed else {"local": folders[0]}
        place = {"rank": rank, "world_size": 4, "ranks_per_node": 2}
        return StreamingDataset(**data, **place, batch_size=2, shuffle=True).batches(**options)

    def shown(page):
        return [number for own in made_texts(page.html) for number in numbers_in(own)]

    batches, other = start(1), start(2)
    first = shown(batches.show())
    had = []
    for _, batch in zip(range(4), batches, strict=False):
        had.append([token for token in batch["input_ids"].ravel().tolist() if token])
        assert shown(batches.show()) == had[-1]
    assert first == had[0]
    assert [shown(other.show(step, rank=1)) for step in range(4)] == had


def test_looking_changes_neither_the_run_nor_its_figures(tmp_path):
    folder = write_ids(tmp_path)
    options = {"pack": Pack(32), "count": False, "steps": 6}
    expected = [it["input_ids"].tolist() for it in open_rank(folder).batches(**options)]
    dataset = open_rank(folder)
    batches, had = dataset.batches(**options), []
    for batch in batches:
        state = batches.state_dict()
        batches.show(0), batches.show(5)
        assert batches.state_dict() == state
        had.append(batch["input_ids"].tolist())
    assert had == expected and dataset.stats()["tokens"] == 6 * 4 * 32


def test_after_a_resume_the_latest_step_is_shown(tmp_path):
    folder = write_texts(tmp_path, paragraphs())
    batches = open_rank(folder, shuffle=True).batches()
    next(batches), next(batches)
    dataset = open_rank(folder, shuffle=True)
    dataset.load_state_dict(batches.state_dict())
    resumed = dataset.batches()
    batch = next(resumed)
    page = resumed.show().html
    assert ids_on(page) == batch["id"].tolist() and "<h1>Step 2 of" in page


@pytest.mark.parametrize("layout", [None, "transformers", "shifted"])
def test_the_marked_tokens_are_those_with_labels(tmp_path, layout):
    ids = [np.arange(1, 12) + 100 * number for number in range(20)]
    samples = [{"input_ids": own, "labels": np.where(own % 100 < 5, -100, own)} for own in ids]
    folder = write(tmp_path, dict.fromkeys(samples[0], "ndarray:int64"), samples)
    batches = open_rank(folder, 20).batches(pack=Pack(16, layout=layout, method="best_fit"))
    labels = next(batches)["labels"]
    assert (
        numbers_in("".join(made_texts(batches.show().html)), "trained")
        == labels[labels != -100].tolist()
    )


def test_an_image_is_shown_with_the_draws_that_it_had(tmp_path):
    folder = write_images(tmp_path, [saved(scene(90, 120, seed)) for seed in range(8)])
    chain = [T.Decode(), T.RandomResizedCrop(48), T.RandomHorizontalFlip()]
    batches = open_rank(folder, shuffle=True).batches(transforms={"image": chain}, steps=4)
    for batch in batches:
        made = images_in(batches.show().html)[1::2]
        off = np.array(made, int) - batch["image"].transpose(0, 2, 3, 1)
        assert np.abs(off).mean() < 8


def shifted(image, by):
    return np.roll(image, int(by * 1000), axis=-1)


def by_torch(image):
    import torch

    return shifted(image, torch.rand(1))


OWN = np.random.default_rng(0)
DRAWS = {
    "rng": (lambda image, rng: shifted(image, rng.random()), 0, True),
    "random": (lambda image: shifted(image, random.random()), 0, False),
    "seldom": (lambda image: shifted(image, np.random.rand() < 1e-9), 0, False),
    "torch": (by_torch, 0, False),
    "torch in processes": (by_torch, 2, True),
    "its own": (lambda image: shifted(image, OWN.random()), 0, False),
}


@pytest.mark.parametrize("draws", DRAWS)
def test_a_page_has_a_functions_draws_or_says_that_it_has_not(tmp_path, draws):
    import torch

    def states():
        return random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()

    function, workers, is_repeated = DRAWS[draws]
    folder = write_images(tmp_path, [saved(scene(30, 40, seed)) for seed in range(4)])
    batches = open_rank(folder).batches(
        transforms={"image": [T.Decode(), function]}, workers=workers
    )
    (batch,) = batches
    before = states()
    page = batches.show().html
    assert states() == before
    assert ("These are not the values" in page) != is_repeated
    if is_repeated:
        assert np.array_equal(images_in(page)[1::2], batch["image"].transpose(0, 2, 3, 1))


MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
SCALES = {
    "0 to 1": lambda image: image / 255,
    "-1 to 1": lambda image: image / 127.5 - 1,
    "0 to 255": lambda image: image.astype(np.float32),
    "ImageNet": lambda image: (image / 255 - MEAN) / STD,
}


@pytest.mark.parametrize("scale", SCALES)
def test_a_functions_floats_have_their_colours(tmp_path, scale):
    images = [Image.new("RGB", (16, 16), color) for color in [(140, 130, 135), "red"]]
    folder = write_images(tmp_path, [saved(image, "PNG") for image in images])
    page = open_rank(folder, 2).batches(transforms={"image": [T.Decode(), SCALES[scale]]}).show()
    assert np.array_equal(images_in(page.html)[1::2], images)


def test_a_type_that_the_batch_changes_is_named(tmp_path):
    folder = write_images(tmp_path, [saved(scene(30, 40))] * 4)
    for dtypes in [{}, {"image": "int64"}]:
        page = open_rank(folder).batches(transforms={"image": T.Decode()}, dtypes=dtypes).show()
        assert re.findall(r"(\w+) in the batch", page.html) == [*dtypes.values()] * 4


def test_a_skipped_sample_is_named_and_is_not_traced_to_its_step(mds):
    files = [saved(scene(30, 40))] * 8
    folder = write_images(mds.folder / "data", [*files[:2], b"damaged", *files[3:]])
    job = {"local": folder, "batch_size": 4, "steps": 2, "on_error": "skip"}
    job |= {"transforms": {"image": ["Decode"]}}
    config = f"--config {mds.put('job.json', json.dumps(job))}"
    mds(f"show {config} --step 0 --html page.html")
    page = (mds.folder / "page.html").read_text()
    assert f"Sample {ids_on(page)[2]} stands in for 2, since it is skipped" in page
    assert "The run ends" not in page
    mds(f"show {config} --step 2 --html page.html")
    assert "The run ends before it, after 2 steps" in (mds.folder / "page.html").read_text()
    assert mds.run(f"trace {config} --sample 2") and "--step" in mds.told
    assert not mds(f"trace {config} --sample 2 --step 0..2")


def test_a_subclass_and_its_objects_are_shown(tmp_path):
    class Opened(StreamingDataset):
        def __getitem__(self, at):
            image = Image.open(io.BytesIO(super().__getitem__(at)["image"]))
            return image.resize((20, 10)), {"tags": ["<b>", None], "object": object()}

    folder = write_images(tmp_path, [saved(scene(30, 40))] * 2)
    page = Opened(local=folder, batch_size=2).batches(collate_fn=list).show().html
    assert [image.shape for image in images_in(page)] == [(30, 40, 3), (10, 20, 3)] * 2
    assert '["<b>", null]' in text_of(page) and "The collate_fn gets" in page
    assert "These are not the values" not in page


def test_the_command_shows_a_jobs_step_as_python_does(mds):
    write_texts(mds.folder / "texts", paragraphs())
    job = {"local": str(mds.folder / "texts"), "batch_size": 2, "shuffle": True, "steps": 9}
    job |= {"pack": {"length": 64}, "tokenize": {"tokenizer": gpt2(), "eos_text": END}}
    mds(f"show --config {mds.put('job.json', json.dumps(job))} --step 3 --html page.html")
    page = (mds.folder / "page.html").read_text()
    dataset = StreamingDataset.from_config(job)
    batches = dataset.batches(**dataset.batch_options)
    assert made_texts(page) == made_texts(batches.show(3).html)
    assert "Without --state" in page
    from tokenizers import Tokenizer

    ids = [batch["input_ids"] for batch in batches][3].ravel().tolist()
    text = Tokenizer.from_file(gpt2()).decode(ids, skip_special_tokens=False)
    assert "".join(map(text_of, made_texts(page))) == text


def test_the_command_takes_a_trainers_checkpoint(mds):
    from transformers import LlamaConfig, LlamaForCausalLM, TrainingArguments

    from mds_streaming.huggingface import StreamingTrainer

    folder, had = write_ids(mds.folder / "data", 30), []

    class Watched(StreamingTrainer):
        def training_step(self, model, inputs, *others):
            had.append([token for token in inputs["input_ids"].ravel().tolist() if token])
            return super().training_step(model, inputs, *others)

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=3000, num_hidden_layers=1, **sizes))
    steps = {"num_train_epochs": 2, "gradient_accumulation_steps": 2, "report_to": []}
    arguments = TrainingArguments(mds.folder / "run", per_device_train_batch_size=2, **steps)
    dataset = StreamingDataset(local=folder, shuffle=True)
    Watched(model, arguments, train_dataset=dataset, pack=Pack(32)).train()
    (state,) = mds.folder.glob("run/*/trainer_state.json")
    job = {"local": folder, "batch_size": 2, "shuffle": True, "pack": {"length": 32}}
    line = f"show --config {mds.put('job.json', json.dumps(job))} --html page.html --state"
    for step in [1, len(had) // 2, len(had) - 1]:
        mds(f"{line} {state} --step {step}")
        page = (mds.folder / "page.html").read_text()
        assert numbers_in("".join(made_texts(page))) == had[step] and "Without --state" not in page
    assert mds.run(f"{line} {state.parent} --step 0") and "trainer_state.json" in mds.told


def test_samples_are_spread_and_tell_where_they_lie(mds):
    write_texts(mds.folder / "texts", ["x" * 50_000, *["short"] * 999])
    mds("show texts --samples 10 --html page.html")
    page = (mds.folder / "page.html").read_text()
    assert ids_on(page) == list(range(0, 1000, 100))
    assert "48,000 characters left out" in page and len(page) < 20_000
    mds("show texts --ids 999,1 --html page.html")
    page = (mds.folder / "page.html").read_text()
    assert ids_on(page) == [999, 1] and "number 0 in shard.00002.mds" in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--html texts/index.json", "isn't a page of `mds`"),
        ("--html page.html --ids 200", "200"),
        ("--html page.html --samples 0", "from 1 to 10000 samples"),
        ("--html page.html --step 0 --batch-size 2 --rank 1", "there is no rank 1"),
        ("--html page.html --shuffle", "--step"),
    ],
)
def test_what_cannot_be_shown_is_refused(mds, flags, message):
    write_texts(mds.folder / "texts", paragraphs())
    assert mds.run(f"show texts {flags}") and message in mds.told
    assert os.listdir(mds.folder) == ["texts"]


def test_a_page_from_a_bucket_fetches_little_more_than_its_samples(mds, bucket):
    rng, size = np.random.default_rng(0), 20_000
    samples = ({"data": rng.bytes(size)} for _ in range(2000))
    write(mds.folder / "bucket/data", {"data": "bytes"}, samples, "4mb")
    mds("show s3://bucket/data --html page.html")
    assert len(ids_on((mds.folder / "page.html").read_text())) == 100
    assert sum(bucket.sent.values()) < 1.2 * 100 * size


def on_a_terminal(line, folder):
    (ours, theirs), shown = pty.openpty(), b""
    with subprocess.Popen([MDS, *line.split()], stdout=theirs, cwd=folder) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen, suppress(OSError):
            while more := screen.read(4096):
                shown += more
    assert process.returncode == 0
    return shown


@pytest.mark.parametrize("line", ["trace data --batch-size 4 --step 0", "cat data"])
def test_bytes_are_short_on_a_terminal_and_whole_in_a_pipe(mds, line):
    file = saved(scene(200, 200))
    write_images(mds.folder / "data", [file] * 4)
    assert len(on_a_terminal(line, mds.folder)) < 1000
    assert mds(line).count(base64.b64encode(file).decode()) == 4


def test_inspect_tells_the_lengths(mds):
    write_texts(mds.folder / "texts", ["é" * length for length in range(1, 102)])
    lengths = json.loads(mds("inspect texts --samples 101 --json"))["lengths"]
    (own,) = (it for it in lengths if it["column"] == "text")
    assert (own["least"], own["median"], own["most"]) == (1, 51, 101)
    write_images(mds.folder / "images", [saved(scene(200, 300))])
    assert len(printed := mds("inspect images")) < 1000 and "300" in printed
