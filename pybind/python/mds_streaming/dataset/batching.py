"""The ways in which rows become a batch: padding, packing and buckets."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Pad:
    """Pads a column's arrays to the longest in the batch.

    Args:
        value: What to pad with.
        max_length: Longer arrays are cut to this.
        multiple_of: The length is rounded up to a multiple of this. Make it `max_length`, and all
            batches have one shape.
        mask: The name of an array with 1 for values and 0 for padding, or `None` for none.
        side: Where arrays are padded and cut: `right`, or `left` for prompts to generate from.
    """

    value: float = 0
    max_length: int | None = None
    multiple_of: int = 1
    mask: str | None = "attention_mask"
    side: str = "right"

    def __post_init__(self) -> None:
        if self.side not in ("left", "right"):
            raise ValueError(f"`side` must be left or right, but is {self.side!r}")


@dataclass(frozen=True)
class Pack:
    """Makes each batch `batch_size` rows of tokens, with `input_ids`, `labels`, `position_ids`,
    `sequence_id` and `cu_seq_lens`.

    Labels are not shifted, and are -100 on padding and on each piece's first token. `sequence_id`
    numbers a row's pieces, and is -1 on padding. `cu_seq_lens` has their starts among all rows,
    with padding as a piece. Any other column that `columns` names or a transform makes comes once
    for each piece; arrays are joined, and `NAME_offsets` has their starts.

    Args:
        length: The tokens in a row.
        column: Where each document's ids are. Its labels are carried along.
        method: `concat` cuts documents across rows. `best_fit` keeps whole each one that fits.
            Without it, `best_fit` for conversations, prompts with completions, and media.
        lanes: How many packers the rows come from in turn. A run can go on with any global batch
            that divides this, or is a multiple of it. Without it, the first run's global batch.
        pad: The id that fills a row up.
        overlong: What becomes of a document that is longer than a row: `split`, `truncate` or
            `drop`. Without it, a conversation is truncated, one with media is dropped, and all
            else is split; and losing over 1% of the trained tokens is an error.
        per_token: Columns with a value for each token. They are cut and joined with the ids.
        layout: `transformers` gives just the keyword arguments with which `model(**batch)` keeps
            documents apart. With `shifted`, each label is the token that follows, and there are
            `loss_mask`, `max_seqlen` and `num_labels` too.
        multiple_of: Each piece is padded to a multiple of this, as context parallelism needs.
        max_pieces: No row has more. `cu_seq_lens` then has one shape, so that a model is compiled
            once.
    """

    length: int
    column: str = "input_ids"
    method: str | None = None
    lanes: int | None = None
    pad: int = 0
    _: KW_ONLY
    overlong: str | None = None
    per_token: Sequence[str] = ()
    layout: str | None = None
    multiple_of: int = 1
    max_pieces: int | None = None

    def __post_init__(self) -> None:
        names = [self.per_token] if isinstance(self.per_token, str) else self.per_token
        object.__setattr__(self, "per_token", tuple(names))


@dataclass(frozen=True)
class Bucket:
    """Puts rows of like size into a batch. Packed rows go by the cost of attention in them.

    A window ends with its epoch. With one shape or a budget, each batch begins with the sample that
    has waited longest, so none is lost; make the window several times the number of shapes. If the
    epoch is counted, one shape holds for a whole step, and a short step repeats up to one sample
    for each rank, with `is_padding`. Under a `Mixture`, each such batch is of one stream.

    Args:
        window: Rows are sorted among those of this many steps.
        by: The column whose length counts. Without it, a sample's longest padded one. If it holds
            arrays that are neither padded nor flattened, each batch has one shape of them.
        budget: A batch has as many samples as fit this length in all, padding included, and not
            `batch_size`. Of arrays that aren't padded or flattened, all values count.
    """

    window: int
    by: str | None = None
    budget: int | None = None
