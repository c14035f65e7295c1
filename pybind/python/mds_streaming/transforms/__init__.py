"""Transforms that turn a sample's columns into what a model takes, on Rust's threads.

`StreamingDataset.batches(transforms=...)` maps a column, or a tuple of them, to a transform or a
list of them. Each takes `output`: a name for its result, or one for each. Labels that get none are
named after the ids, such as `chosen_labels` for `chosen` or `chosen_input_ids`.
"""

from mds_streaming.transforms.augment import (
    ColorJitter,
    GaussianBlur,
    RandAugment,
    RandomErasing,
    RandomGrayscale,
    RandomSolarize,
    RandomVerticalFlip,
    TrivialAugmentWide,
)
from mds_streaming.transforms.function import Apply
from mds_streaming.transforms.images import (
    AspectCrop,
    CenterCrop,
    Decode,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
)
from mds_streaming.transforms.nested import RandomApply, Views
from mds_streaming.transforms.processors import QwenProcessor
from mds_streaming.transforms.text import Chat, FromBytes, Tokenize
from mds_streaming.transforms.transform import PerStream, Transform

__all__ = [
    "Apply",
    "AspectCrop",
    "CenterCrop",
    "Chat",
    "ColorJitter",
    "Decode",
    "FromBytes",
    "GaussianBlur",
    "Normalize",
    "PerStream",
    "QwenProcessor",
    "RandAugment",
    "RandomApply",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "Tokenize",
    "Transform",
    "TrivialAugmentWide",
    "Views",
]

#: The name that `Transform` had, which earlier docs show.
Step = Transform
