"""Each library's fastest way through the jobs of `bench_jobs`, with one module for each library.

A module has a function for each job that the library can do. It takes the folder of the data, in
the library's own format, and gives shuffled batches without end: their ids, or their images.

| Function | A batch |
|---|---|
| `ready_tokens` | 32 rows of 2,048 ids, as `int64` |
| `packed_text` | 8 such rows of documents end to end, and each token's position in its piece |
| `padded_text` | 32 texts of up to 512 ids, padded to the longest, and the attention mask |
| `images` | 64 random crops, resized with antialiasing, flipped and normalised, as `float32` |

A library that has a packer uses its own. Any tokenizer and any decoder may be plugged in. The
settings are those that gave the most in a second on two cores, and comments say what lost.
"""

from typing import NamedTuple

CORES = 2

READY_ROWS = 32

LENGTH = 2048
PACKED_ROWS = 8

PADDED_ROWS = 32
MAX_LENGTH = 512

IMAGES = 64
SIDE = 224
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)

ENDLESS = 10**9


class Vocabulary(NamedTuple):
    """A tokenizer.json, and the token that ends a document."""

    path: str
    end: str
    end_id: int
