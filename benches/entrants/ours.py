"""Our pipeline, at its defaults. Its packed batches also have labels, and the pieces' bounds."""

from entrants import (
    ENDLESS,
    IMAGES,
    LENGTH,
    MAX_LENGTH,
    MEAN,
    PACKED_ROWS,
    PADDED_ROWS,
    READY_ROWS,
    SIDE,
    STD,
)
from mds_streaming import Pack, Pad, StreamingDataset
from mds_streaming.transforms import (
    Decode,
    Normalize,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Tokenize,
)


def endless(folder, batch_size, column, **options):
    dataset = StreamingDataset(local=folder, batch_size=batch_size, shuffle=True)
    return (batch[column] for batch in dataset.batches(steps=ENDLESS, **options))


def ready_tokens(folder):
    return endless(folder, READY_ROWS, "tokens", dtypes={"tokens": "int64"})


def packed_text(folder, vocabulary):
    transforms = {"text": Tokenize(vocabulary.path, eos_text=vocabulary.end)}
    options = {"transforms": transforms, "pack": Pack(LENGTH, method="concat"), "count": False}
    return endless(folder, PACKED_ROWS, "input_ids", **options)


def padded_text(folder, vocabulary):
    transforms = {"text": Tokenize(vocabulary.path, max_length=MAX_LENGTH)}
    return endless(
        folder, PADDED_ROWS, "input_ids", transforms=transforms, pad={"input_ids": Pad()}
    )


def images(folder):
    chain = [Decode(), RandomResizedCrop(SIDE), RandomHorizontalFlip(), Normalize(MEAN, STD)]
    return endless(folder, IMAGES, "image", transforms={"image": chain})
