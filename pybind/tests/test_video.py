"""Clips, whose frames share their draws, and the recipe for video."""

import re

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional

from doc_examples import ROOT
from documents import open_rank, write
from mds_streaming import StreamingDataset
from mds_streaming import transforms as T
from pictures import pixels, saved, scene, video_of

FRAMES = [scene(40, 52, seed) for seed in range(5)]
CLIP = np.stack([pixels(frame) for frame in FRAMES])
AUGMENT = [
    T.RandomResizedCrop(16, report=True),
    T.RandomHorizontalFlip(),
    T.RandAugment(),
    T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.GaussianBlur(3)]),
    T.Normalize(0.5, 0.25),
    T.RandomErasing(value="random"),
]
assert_equal = np.testing.assert_array_equal


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    columns = {"clip": "ndarray:uint8", "frames": "list[png]", "file": "bytes"}
    sample = {"clip": CLIP, "frames": FRAMES, "file": saved(FRAMES[0])}
    return write(tmp_path_factory.mktemp("clips"), columns, [sample] * 8, "1mb")


def only_batch(folder, key, chain):
    (batch,) = open_rank(folder, 8).batches(transforms={key: chain}, columns=[])
    return batch


def test_each_frame_is_what_it_would_be_alone(folder):
    clips = only_batch(folder, "clip", [lambda clip: clip, *AUGMENT])
    assert clips["clip"].shape == (8, 5, 3, 16, 16)
    assert len(np.unique(clips["clip_box"], axis=0)) == 8
    for at in range(5):
        alone = only_batch(folder, "clip", [lambda clip, at=at: clip[at], *AUGMENT])
        assert_equal(clips["clip"][:, at], alone["clip"])
        assert_equal(clips["clip_box"], alone["clip_box"])


@pytest.mark.parametrize(
    ("key", "before", "is_channels_last"),
    [
        ("clip", [], False),
        ("clip", [torch.from_numpy], False),
        ("clip", [lambda clip: clip.transpose(0, 2, 3, 1)], True),
        ("clip", [lambda clip: clip.transpose(0, 2, 3, 1), T.Decode()], False),
        ("clip", [T.Decode(channels_last=True), lambda clip: clip], True),
        ("frames", [T.Decode(clip=True)], False),
    ],
)
def test_all_frames_have_one_box(key, before, is_channels_last, folder):
    batch = only_batch(folder, key, [*before, T.RandomResizedCrop(16, report=True)])
    for clip, box in zip(batch[key], batch[f"{key}_box"].tolist(), strict=True):
        expected = [np.asarray(functional.resized_crop(own, *box, [16, 16])) for own in FRAMES]
        assert_equal(clip if is_channels_last else clip.transpose(0, 2, 3, 1), expected)


@pytest.mark.parametrize("frames", [5, 3])
def test_a_clips_masks_follow_it(frames, folder):
    def with_masks(clip):
        return {"clip": clip[:frames], "masks": clip[:frames, 1]}

    crop = T.RandomResizedCrop(9, interpolation="nearest")
    batch = only_batch(folder, "clip", [with_masks, T.Decode(masks="masks"), crop])
    assert_equal(batch["masks"], batch["clip"][:, :, 1])


def test_a_clip_has_views(folder):
    views = T.Views(small=(2, T.RandomResizedCrop(8, report=True)))
    batch = only_batch(folder, "clip", views)
    assert batch["small"].shape == (8, 2, 5, 3, 8, 8)
    for view, box in zip(batch["small"][0], batch["small_box"][0].tolist(), strict=True):
        assert_equal(view, [pixels(functional.resized_crop(own, *box, [8, 8])) for own in FRAMES])


@pytest.mark.parametrize(
    ("key", "chain", "message"),
    [
        ("clip", [lambda clip: clip[:0], T.Resize(8)], "has no pixels"),
        ("clip", [lambda clip: clip / 255, T.Resize(8)], "float64 of the shape"),
        ("clip", [lambda clip: clip.transpose(1, 0, 2, 3), T.Resize(8)], "three channels"),
        ("clip", [lambda clip: [clip[0], clip[1, :, :9]], T.Decode(clip=True)], "frames .* differ"),
        ("file", [T.Decode(clip=True)], "is one file"),
    ],
)
def test_what_is_no_clip_is_refused(key, chain, message, folder):
    with pytest.raises(ValueError, match=message):
        only_batch(folder, key, chain)


def test_the_recipe_resumes_exactly_on_other_ranks(tmp_path):
    page = (ROOT / "docs/recipes/vision.md").read_text()
    exec(re.search(r"## Video.*?```python\n(.*?)\ndataset = ", page, re.DOTALL)[1], recipe := {})
    for number in range(10):
        path = tmp_path / "videos" / "ab"[number % 2] / f"{number}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        frames = [scene(32, 48, 50 * number + at) for at in range(20 if number else 3)]
        path.write_bytes(video_of(frames))

    def start(size, rank=0, ranks=1, workers=0, state=None):
        dataset = StreamingDataset(
            local=str(tmp_path / "videos"),
            format="video",
            shuffle=True,
            num_canonical_nodes=2,
            batch_size=size,
            **{"rank": rank, "world_size": ranks, "ranks_per_node": ranks},
        )
        transforms = {"video": recipe["augment"]}
        batches = dataset.batches(transforms=transforms, columns=["path"], steps=4, workers=workers)
        if state:
            batches.load_state_dict(state)
        return batches

    def rows(batch):
        return list(zip(batch["path"], map(np.ndarray.tobytes, batch["video"]), strict=True))

    unbroken = start(4, workers=2)
    steps = iter(unbroken)
    first = rows(next(steps))
    state = unbroken.state_dict()
    rest = [rows(batch) for batch in steps]
    everything = [*first, *(row for step in rest for row in step)]
    assert len(set(everything)) == 16 and "a/0.mp4" not in dict(everything)
    resumed = zip(start(2, 0, 2, state=state), start(2, 1, 2, state=state), strict=True)
    assert [sorted(rows(one) + rows(other)) for one, other in resumed] == list(map(sorted, rest))
