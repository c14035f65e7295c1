"""`Chat` with a processor. The oracles are transformers' processors on Pillow, and its models."""

import copy
import functools
import io
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image, ImageOps

import vision_chats as vision
from command import Command
from documents import open_rank, write
from mds_streaming import Bucket, Mixture, Pack, Pad, Stream, StreamingDataLoader, StreamingDataset
from mds_streaming.huggingface import StreamingTrainer
from mds_streaming.transforms import Chat, Decode, QwenProcessor, RandomHorizontalFlip
from pictures import saved, scene, with_alpha
from support import installed
from vision_chats import alone, summed_loss, turn, write_samples

BOTH = ("messages", "images")
SAMPLES = [vision.sample(number) for number in range(14)]
QWENS = ["Qwen2VL", "Qwen2_5_VL", "Qwen3VL"]
PADDED = {"pad": {"input_ids": Pad()}, "tensors": "torch"}
PACKED = {"pack": Pack(400, layout="transformers"), "tensors": "torch"}
processor_of = functools.cache(vision.processor_of)


@functools.cache
def chat_of(family):
    return Chat(processor_of(family))


@functools.cache
def model_of(family):
    return vision.model_of(family, processor_of(family))


@functools.cache
def loss_alone(family):
    return sum(summed_loss(model_of(family), alone(processor_of(family), own)) for own in SAMPLES)


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """With such small models, torch's threads mostly wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_samples(tmp_path_factory.mktemp("chats") / "data", SAMPLES)


def read(folder, chat, batch_size=1, **options):
    return list(open_rank(folder, batch_size).batches(transforms={BOTH: chat}, **options))


def assert_same(batch, expected):
    assert batch.keys() == expected.keys()
    for name, value in expected.items():
        assert np.array_equal(batch[name], value), name


def assert_as_alone(folder, samples, processor, chat=None):
    for batch, own in zip(read(folder, chat or Chat(processor), **PADDED), samples, strict=True):
        assert_same(batch, alone(processor, own))


def asking_about(*images):
    question = turn("user", *[None] * len(images), "What?")
    return {"messages": [question, turn("assistant", "=1")], "images": list(images)}


@pytest.mark.parametrize("family", [*QWENS, "SmolVLM", "Gemma3"])
def test_each_conversation_has_the_processors_arrays_bit_for_bit(folder, family):
    assert (chat_of(family)._processor_call is None) == (family in QWENS)
    assert_as_alone(folder, SAMPLES, processor_of(family), chat_of(family))


@pytest.mark.integration
@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl", "qwen3_vl_training", "smolvlm"])
def test_real_templates(folder, name):
    text = Path(installed("trl"), f"trl/chat_templates/{name}.jinja").read_text()
    is_smol = name == "smolvlm"
    processor = vision.smol(text, ["<end_of_utterance>"]) if is_smol else vision.qwen(text=text)
    for batch, own in zip(read(folder, Chat(processor), **PADDED), SAMPLES, strict=True):
        expected = alone(processor, own)
        if is_smol:
            # Its generation prompt ends before the space.
            starts = expected["labels"].roll(-1) == processor.tokenizer.encode("=")[0]
            expected["labels"][starts] = expected["input_ids"][starts]
        assert_same(batch, expected)


@pytest.mark.parametrize(
    "settings",
    [{}, {"resample": 2, "do_normalize": False, "merge_size": 3, "temporal_patch_size": 1}],
)
def test_any_size_is_resized_as_qwen_does(tmp_path, settings):
    # Halves round to even, and the last ones are enlarged, or are as thin as may be.
    sizes = [(42, 70), (98, 126), (56, 84), (400, 333), (14, 300), (1, 1), (5, 9), (3, 600)]
    samples = [asking_about(saved(scene(*size), "PNG")) for size in sizes]
    assert_as_alone(write_samples(tmp_path, samples), samples, vision.qwen(**settings))


def test_files_of_any_kind_and_what_is_clear_in_them(tmp_path):
    image = scene(60, 90)
    indexed, grey = image.quantize(16), image.convert("L")
    files = [saved(with_alpha(image), kind) for kind in ["PNG", "WEBP", "TIFF"]]
    files += [saved(with_alpha(image).convert("LA"), "PNG"), saved(image, "BMP")]
    files += [saved(image.convert("CMYK")), saved(grey), saved(image, progressive=True)]
    files += [saved(indexed, kind, transparency=3) for kind in ["PNG", "GIF"]]
    files += [saved(indexed, "PNG", transparency=bytes(range(0, 256, 16)))]
    files += [saved(image, "PNG", transparency=image.getpixel((9, 9)))]
    files += [saved(grey, "PNG", transparency=grey.getpixel((9, 9)))]
    samples = [asking_about(file) for file in files]
    assert_as_alone(write_samples(tmp_path, samples), samples, processor_of("Qwen2VL"))


@pytest.mark.parametrize("family", ["Qwen2VL", "SmolVLM"])
@pytest.mark.parametrize("encoding", ["bytes", "png", "pil", "list[pil]", "list[png]"])
def test_any_column_of_images_and_any_function_before(tmp_path, family, encoding):
    image = with_alpha(scene(40, 50))
    own = asking_about(file := saved(image, "PNG"))
    stored = {"bytes": file, "png": image, "pil": image}.get(encoding, [image])
    folder = write_samples(tmp_path, [own | {"images": stored}], encoding)
    for chain in [chat_of(family), [lambda *both: both, chat_of(family)]]:
        assert_as_alone(folder, [own], processor_of(family), chain)


@pytest.mark.parametrize("family", ["Qwen2VL", "SmolVLM"])
def test_a_streams_own_transforms_augment_the_images(folder, family):
    stream = Stream(local=folder, transforms={"images": [Decode(), RandomHorizontalFlip(1)]})
    dataset = StreamingDataset(streams=[stream], batch_size=1)
    batches = dataset.batches(transforms={BOTH: chat_of(family)}, where="true", **PADDED)
    for batch, own in zip(batches, SAMPLES, strict=True):
        mirrored = [ImageOps.mirror(Image.open(io.BytesIO(file))) for file in own["images"]]
        del batch["is_padding"]
        own = own | {"images": [saved(image, "PNG") for image in mirrored]}
        assert_same(batch, alone(processor_of(family), own))


def test_llavas_marks_become_images(tmp_path):
    said = [("human", "<image>\nAnd <image>?"), ("gpt", "=<image>")]
    own = asking_about(*SAMPLES[2]["images"])
    marked = own | {"messages": [{"from": who, "value": text} for who, text in said]}
    own["messages"] = [turn("user", None, "\nAnd ", None, "?"), turn("assistant", "=<image>")]
    assert_as_alone(write_samples(tmp_path, [marked]), [own], processor_of("Qwen2VL"))


@pytest.mark.parametrize("family", [*QWENS, "SmolVLM"])
@pytest.mark.parametrize("options", [PACKED, PADDED], ids=["packed", "padded"])
def test_the_loss_is_that_of_the_conversations_alone(folder, family, options):
    batches = read(folder, chat_of(family), 3, **options)
    assert len(batches) < len(SAMPLES) / 3 or options is PADDED
    batches = [own for own in batches if (own["labels"] != -100).any()]
    total = sum(summed_loss(model_of(family), batch) for batch in batches)
    assert total == pytest.approx(loss_alone(family), rel=1e-5)


@pytest.mark.parametrize("family", ["Qwen2VL", "SmolVLM"])
@pytest.mark.parametrize(
    "options",
    [{"bucket": 7, "steps": 7}, {"bucket": Bucket(7, budget=500)}],
    ids=["size", "budget"],
)
def test_rows_keep_their_images_through_a_bucket(folder, family, options):
    batches = read(folder, chat_of(family), 2, **options, **PADDED)
    total = sum(summed_loss(model_of(family), batch) for batch in batches)
    assert total == pytest.approx(loss_alone(family), rel=1e-5)


def test_packed_positions_are_those_of_get_rope_index(folder):
    dataset = open_rank(folder, 2, with_ids=True)
    seen = []
    pack = Pack(256, multiple_of=8)
    for batch in dataset.batches(transforms={BOTH: chat_of("Qwen3VL")}, pack=pack):
        pieces = [(row, own) for row, ids in enumerate(batch["sample_id"]) for own in ids]
        for at, (row, number) in enumerate(dict.fromkeys(it for it in pieces if it[1] >= 0)):
            expected = alone(processor_of("Qwen3VL"), SAMPLES[number])
            positions, _ = model_of("Qwen3VL").model.get_rope_index(**expected)
            own = batch["position_ids"][:, row, batch["sample_id"][row] == number]
            assert own.tolist() == [list(range(own.shape[1])), *positions[:, 0].tolist()]
            if "pixel_values" in expected:
                start, end = batch["pixel_values_offsets"][at : at + 2]
                assert np.array_equal(batch["pixel_values"][start:end], expected["pixel_values"])
            seen.append(number)
    assert sorted(seen) == list(range(len(SAMPLES)))


@pytest.mark.parametrize("options", [PACKED, PADDED], ids=["packed", "padded"])
@pytest.mark.parametrize("has_processor", [False, True])
def test_streams_of_text_mix_in(folder, tmp_path, options, has_processor):
    processor, model = processor_of("Qwen2VL"), model_of("Qwen2VL")
    texts = [vision.sample(4 * number) for number in range(40)]
    write(tmp_path, {"messages": "json"}, texts)
    plain = Chat(processor if has_processor else processor.tokenizer, processor.chat_template)
    streams = [
        Stream(local=folder, transforms={BOTH: chat_of("Qwen2VL")}),
        Stream(local=tmp_path, transforms={"messages": plain}),
    ]
    batches = list(StreamingDataset(streams=streams, batch_size=2).batches(**options))
    assert {"pixel_values" in batch for batch in batches} == {False, True}
    expected = loss_alone("Qwen2VL") + sum(summed_loss(model, alone(processor, it)) for it in texts)
    assert sum(summed_loss(model, it) for it in batches) == pytest.approx(expected, rel=1e-5)


def test_a_mixture_packs_each_stream_as_suits_it(folder, tmp_path):
    write(tmp_path, {"input_ids": "ndarray:uint8"}, [{"input_ids": np.ones(700, np.uint8)}] * 9)
    chats = Stream(local=folder, name="chats", transforms={BOTH: chat_of("Qwen2VL")})
    streams = [chats, Stream(local=tmp_path, name="text")]
    mixture = Mixture({0: {"chats": 1, "text": 1}})
    dataset = StreamingDataset(streams=streams, mixture=mixture, batch_size=2)
    batches = list(dataset.batches(steps=6, **PACKED))
    for batch in batches:
        assert batch["position_ids"].shape == (4, 2, 400)
        assert batch["mm_token_type_ids"].sum() * 4 == len(batch.get("pixel_values", ()))
    # The text is cut into whole rows.
    assert sum((batch["input_ids"] == 1).all(1).sum() for batch in batches) == 6


@pytest.mark.parametrize("family", ["Qwen2VL", "SmolVLM"])
def test_a_cut_keeps_all_of_a_conversations_images_or_leaves_it_out(tmp_path, family):
    early, late = asking_about(*SAMPLES[1]["images"]), asking_about(*SAMPLES[1]["images"])
    early["messages"] += [turn("user", "And?" * 50), turn("assistant", "=2")]
    late["messages"] += [turn("user", None), turn("assistant", "=2")]
    late["images"] *= 2
    folder = write_samples(tmp_path, [early, late, SAMPLES[4]])
    expected = alone(processor := processor_of(family), early)
    length = alone(processor, asking_about(*early["images"]))["input_ids"].shape[1] + 9

    cut, stand_in, text = read(folder, Chat(processor, max_length=length), **PADDED)
    assert any(torch.equal(stand_in["labels"], own["labels"]) for own in [cut, text])
    truncated, _ = read(folder, chat_of(family), pack=Pack(length, overlong="truncate"))
    for batch in [cut, truncated]:
        assert np.array_equal(batch["input_ids"], expected["input_ids"][:, :length])
        assert np.array_equal(batch["pixel_values"], expected["pixel_values"])
    (dropped,) = read(folder, chat_of(family), pack=Pack(length, overlong="drop"))
    assert "pixel_values" not in dropped
    with pytest.raises(ValueError, match='overlong="drop"'):
        read(folder, chat_of(family), pack=Pack(length))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pack": Pack(400, method="concat")}, "part conversations from their images"),
        ({"pack": Pack(400, overlong="split")}, "part conversations from their images"),
        ({"pack": Pack(400, per_token=["mm_token_type_ids"])}, "packed anyway"),
        ({"pad": {"input_ids": Pad(max_length=99)}}, "give `max_length` to `Chat`"),
        ({"pad": {"pixel_values": Pad()}}, "can't be padded"),
    ],
)
def test_options_that_would_cut_through_images_are_refused(folder, options, message):
    with pytest.raises(ValueError, match=message):
        read(folder, chat_of("Qwen2VL"), **options)


@pytest.mark.filterwarnings("ignore:__array__")
def test_mistakes_are_named(folder, tmp_path):
    processor = processor_of("Qwen2VL")
    with pytest.raises(ValueError, match="leave out `output`"):
        Chat(processor, output="chosen")
    with pytest.raises(ValueError, match="need a processor"):
        read(folder, Chat(processor.tokenizer, processor.chat_template))
    write_samples(tmp_path / "names", [SAMPLES[1] | {"images": ["a.jpg"]}], "json")
    with pytest.raises(ValueError, match="--load"):
        read(tmp_path / "names", chat_of("Qwen2VL"))
    for at, content in enumerate([[{"type": "video"}], "<video>\nWhat happens?"]):
        video = {"messages": [{"role": "user", "content": content}], "images": []}
        with pytest.raises(ValueError, match="have a video"):
            read(write_samples(tmp_path / f"video{at}", [video]), chat_of("Qwen2VL"))
    # Its model numbers an image's tokens in a way that we don't know.
    images, videos = hf.Glm4vImageProcessorPil(), hf.Glm4vVideoProcessor()
    own = vision.tokenizer(["<|image|>", "<|video|>"])
    glm = hf.Glm4vProcessor(images, own, videos, vision.template("<|image|>"))
    with pytest.raises(ValueError, match="positions of its own"):
        read(folder, Chat(glm), **PACKED)


@pytest.mark.parametrize("family", ["Qwen2VL", "SmolVLM"])
@pytest.mark.parametrize("images", [0, 1, 3])
def test_another_number_of_images_is_a_bad_sample(tmp_path, family, images):
    bad = SAMPLES[2] | {"images": SAMPLES[3]["images"][:images]}
    folder = write_samples(tmp_path, [bad, *SAMPLES[:3]])
    with pytest.raises(ValueError, match=f"has {images} images, but .* places for 2"):
        read(folder, chat_of(family), **PACKED)
    batches = read(folder, chat_of(family), on_error="skip", pack=Pack(400))
    assert sum(int(batch["sequence_id"].max()) + 1 for batch in batches) == 3


def test_rows_are_planned_from_headers_and_damage_shows_only_in_its_batch(tmp_path):
    file = saved(scene(60, 60), "PNG")
    samples = [asking_about(file[:200] if at == 7 else file) for at in range(9)]
    folder, chat = write_samples(tmp_path, samples), chat_of("Qwen2VL")
    batches = open_rank(folder, 1).batches(transforms={BOTH: chat}, pack=Pack(100))
    assert len(batches) == 5 and len(next(batches)["image_grid_thw"]) == 2
    with pytest.raises(ValueError, match="PNG can't be decoded"):
        list(batches)
    batches = read(folder, chat, pack=Pack(100), on_error="skip")
    assert sum(len(own.get("image_grid_thw", ())) for own in batches) == 8
    assert all(
        own["mm_token_type_ids"].sum() * 4 == len(own.get("pixel_values", ())) for own in batches
    )


def test_prompts_go_to_generate_and_images_are_never_trained_on(folder):
    processor, model = processor_of("Qwen3VL"), model_of("Qwen3VL")
    chat = Chat(processor, add_generation_prompt=True)
    batch = read(folder, chat, 3, pad={"input_ids": Pad(side="left")}, tensors="torch")[0]
    options = {"max_new_tokens": 3, "do_sample": False, "pad_token_id": 0}
    for answer, own in zip(model.generate(**batch, **options), SAMPLES, strict=False):
        prompt = alone(processor, own, add_generation_prompt=True)
        del prompt["labels"]
        assert answer[-3:].tolist() == model.generate(**prompt, **options)[0, -3:].tolist()
    batch = read(folder, Chat(processor, train_on="all"), 4, **PADDED)[0]
    is_text = batch["attention_mask"] > batch["mm_token_type_ids"]
    assert torch.equal(batch["labels"] != -100, is_text)


def test_pixels_are_cast_as_they_are_written(folder):
    floats = read(folder, chat_of("Qwen2VL"), **PADDED)
    cast = read(folder, chat_of("Qwen2VL"), dtypes={"pixel_values": torch.bfloat16}, **PADDED)
    assert torch.equal(cast[3]["pixel_values"], floats[3]["pixel_values"].bfloat16())
    assert "pixel_values" not in cast[0]


class Subclassed(hf.Qwen2VLProcessor):
    def __call__(self, *args, **kwargs):
        made = super().__call__(*args, **kwargs)
        if "pixel_values" in made:
            made["process"] = torch.tensor([os.getpid()])
        return made


def test_a_subclass_is_called_on_workers_with_the_same_packing(folder):
    chat = pickle.loads(pickle.dumps(Chat(vision.qwen(kind=Subclassed))))
    dataset = open_rank(folder, 2)
    loader = StreamingDataLoader(dataset, 2, num_workers=1, transforms={BOTH: chat}, **PACKED)
    for batch, expected in zip(loader, read(folder, chat_of("Qwen2VL"), 2, **PACKED), strict=True):
        assert os.getpid() not in batch.pop("process")
        assert_same(batch, expected)


def test_a_subclass_of_the_data_set_gives_pillows_images(folder):
    class Own(StreamingDataset):
        def __getitem__(self, at):
            own = SAMPLES[at]
            return own | {"images": [Image.open(io.BytesIO(file)) for file in own["images"]]}

    batches = Own(local=folder, batch_size=2).batches(
        transforms={BOTH: chat_of("Qwen2VL")}, **PACKED
    )
    for batch, expected in zip(batches, read(folder, chat_of("Qwen2VL"), 2, **PACKED), strict=True):
        assert_same(batch, expected)


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    vision.furnish(folder := tmp_path_factory.mktemp("llava"))
    return folder


@pytest.mark.parametrize("options", [{}, {"steps": 4, "count": False}], ids=["epoch", "steps"])
def test_the_recipe_resumes_exactly_on_other_ranks(furnished, options):
    chat = Chat(QwenProcessor(furnished / "qwen-vl"))

    def open_batches(rank, ranks, state=None):
        dataset = open_rank(furnished / "llava", 4 // ranks, rank, ranks, shuffle=True)
        if state:
            dataset.load_state_dict(state)
        transforms = {("conversations", "image"): chat}
        return dataset.batches(transforms=transforms, pack=Pack(128), **options)

    def rows_of(step):
        rows = []
        for batch in step:
            ends = np.cumsum(4 * batch["mm_token_type_ids"].sum(1))
            pixels = np.split(batch.get("pixel_values", np.zeros(0)), ends[:-1])
            for row, own in enumerate(pixels):
                arrays = [batch["input_ids"][row], batch["labels"][row], own]
                rows.append([it.tobytes() for it in [*arrays, batch["position_ids"][:, row]]])
        return sorted(rows)

    ranks = [open_batches(rank, 2) for rank in range(2)]
    assert any(pixels for _, _, pixels, _ in rows_of(map(next, ranks)))
    state = json.loads(json.dumps([own.state_dict() for own in ranks]))
    rest = list(map(rows_of, zip(*ranks, strict=True)))
    assert len(rest) > 1
    for count in [1, 4]:
        resumed = [open_batches(rank, count, state) for rank in range(count)]
        # An epoch's last documents are spread over the ranks that there are.
        same = slice(None if options else -1)
        assert list(map(rows_of, zip(*resumed, strict=True)))[same] == rest[same]


def test_a_job_file_gives_what_the_processor_does_and_the_command_traces_it(furnished, tmp_path):
    chat = {"processor": str(furnished / "qwen-vl"), "max_pixels": 5000}
    job = {"local": str(furnished / "llava"), "batch_size": 2, "pack": {"length": 128}}
    job["transforms"] = {"conversations, image": {"Chat": chat}}
    dataset = StreamingDataset.from_config(job, with_ids=True)
    batches = dataset.batches(**dataset.batch_options)
    transforms = {("conversations", "image"): Chat(vision.qwen("Qwen3VL", max_pixels=5000))}
    expected = open_rank(job["local"], 2, with_ids=True).batches(
        transforms=transforms, pack=Pack(128)
    )
    for batch, own in zip(batches, expected, strict=True):
        assert_same(batch, own)

    dataset = StreamingDataset.from_config(job, with_ids=True)
    batches = dataset.batches(**dataset.batch_options)
    ids = [next(batches) for _ in range(3)][-1]["sample_id"]
    command = Command(tmp_path)
    command.put("job.json", json.dumps(job))
    command.put("state.json", json.dumps(batches.state_dict()))
    lines = command("trace --config job.json --state state.json --step 2 --ids").splitlines()
    assert {json.loads(line)["id"] for line in lines} == set(np.unique(ids)) - {-1}


def test_a_folder_in_the_older_layout(folder, tmp_path):
    processor = processor_of("Qwen2VL")
    processor.tokenizer.save_pretrained(tmp_path)
    (tmp_path / "chat_template.json").write_text(
        json.dumps({"chat_template": processor.chat_template})
    )
    settings = {"min_pixels": 3136, "max_pixels": 12_000, "processor_class": "Qwen2VLProcessor"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    assert_as_alone(folder, SAMPLES, processor, Chat(QwenProcessor(tmp_path)))
    settings["processor_class"] = "LlavaProcessor"
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    with pytest.raises(ValueError, match="has LlavaProcessor, and none of"):
        Chat(QwenProcessor(tmp_path))


@pytest.mark.parametrize("family", ["Qwen2VL", "SmolVLM"])
@pytest.mark.parametrize(
    "options",
    [{"pack": Pack(400)}, {"pad": {"input_ids": Pad()}, "where": "true"}],
    ids=["packed", "padded"],
)
def test_the_trainer_has_the_loss_of_the_conversations_alone(folder, tmp_path, family, options):
    settings = {"report_to": [], "use_cpu": True, "disable_tqdm": True, "save_strategy": "no"}
    # All of the epoch is one step.
    settings |= {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 5}
    args = hf.TrainingArguments(tmp_path, num_train_epochs=1, learning_rate=0, **settings)
    data = {name: StreamingDataset(local=folder) for name in ["train_dataset", "eval_dataset"]}
    model = vision.model_of(family, processor_of(family))
    trainer = StreamingTrainer(model, args, transforms={BOTH: chat_of(family)}, **data, **options)
    labels = sum(int((alone(processor_of(family), it)["labels"] != -100).sum()) for it in SAMPLES)
    expected = pytest.approx(loss_alone(family) / labels, rel=1e-4)
    assert trainer.evaluate()["eval_loss"] == expected
    assert trainer.train().training_loss == expected


def test_a_resume_has_the_weights_that_were_saved_under_other_names(folder, tmp_path):
    family = "Qwen2_5_VL"

    def weights_after(checkpoint):
        settings = {"report_to": [], "use_cpu": True, "disable_tqdm": True, "learning_rate": 0.01}
        settings |= {"per_device_train_batch_size": 2, "max_steps": 2, "save_steps": 1}
        model = copy.deepcopy(vision.model_of(family, processor_of(family)))
        StreamingTrainer(
            model,
            hf.TrainingArguments(tmp_path, **settings),
            train_dataset=StreamingDataset(local=folder),
            transforms={BOTH: chat_of(family)},
            pad={"input_ids": Pad()},
        ).train(checkpoint)
        return model.state_dict()

    unbroken = weights_after(None)
    torch.testing.assert_close(weights_after(str(tmp_path / "checkpoint-1")), unbroken)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_16_bits_of_grey_are_clipped_as_the_processor_clips_them(tmp_path, format):
    grey = Image.fromarray(np.arange(40 * 50, dtype=np.uint16).reshape(40, 50) // 3)
    sample = SAMPLES[1] | {"images": [saved(grey, format)]}
    (batch,) = read(write_samples(tmp_path, [sample]), chat_of("Qwen2VL"), **PADDED)
    assert torch.equal(
        batch["pixel_values"], alone(processor_of("Qwen2VL"), sample)["pixel_values"]
    )
