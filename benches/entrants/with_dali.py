"""NVIDIA DALI on the CPU, on tar files. It has no tokenizer and no packer."""

from pathlib import Path

import numpy as np
from nvidia.dali import fn, pipeline_def, types

from entrants import CORES, IMAGES, MEAN, READY_ROWS, SIDE, STD


def endless(folder, batch_size, transform, **options):
    paths = sorted(map(str, Path(folder).glob("*.tar")))

    @pipeline_def(batch_size=batch_size, num_threads=CORES, device_id=None)
    def graph():
        return transform(
            fn.readers.webdataset(paths=paths, ext=["bin"], random_shuffle=True, **options)
        )

    pipeline = graph()
    while True:
        yield np.from_dlpack(pipeline.run()[0].as_tensor())


def ready_tokens(folder):
    def widen(tokens):
        return fn.cast(tokens, dtype=types.INT64)

    return endless(folder, READY_ROWS, widen, dtypes=[types.INT32])


def images(folder):
    def augment(files):
        crops = fn.decoders.image_random_crop(files, random_area=[0.08, 1.0])
        mean, std = ([255 * level for level in levels] for levels in [MEAN, STD])
        resized = fn.resize(crops, size=[SIDE, SIDE])
        return fn.crop_mirror_normalize(resized, mean=mean, std=std, mirror=fn.random.coin_flip())

    return endless(folder, IMAGES, augment)
