"""Batches that Rust gathers ahead, on its threads."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

from mds_streaming import _native
from mds_streaming.dataset import hooks
from mds_streaming.dataset.batching import Bucket, Pack, Pad
from mds_streaming.dataset.core import DatasetCore
from mds_streaming.dataset.page import Page, viewable
from mds_streaming.dataset.rank import worker_place
from mds_streaming.dataset.state.all_ranks import Group, States, gathered
from mds_streaming.dataset.state.one_pass import Pass, Stateful
from mds_streaming.dataset.torch_base import IterableDataset
from mds_streaming.dataset.user_code import describe_user_code
from mds_streaming.formats.dtypes import dtype_name
from mds_streaming.formats.encodings import replaced_encodings
from mds_streaming.transforms import bfloat16
from mds_streaming.transforms.call import FunctionCall, as_it_is
from mds_streaming.transforms.chains import chains_of
from mds_streaming.transforms.tokenizers import TokenizerSource

#: Turns one of Rust's arrays, with its name, into the kind that was asked for.
TensorMaker = Callable[[str, Any], Any]
_NO_BFLOAT16 = "numpy has no bfloat16: pass `tensors='torch'`"


class Batches(IterableDataset, Iterator[dict[str, Any]]):
    """What `StreamingDataset.batches` gives, for these arguments.

    Its `len` is `steps`, or else all batches of this epoch, with any that came before a resume.

    Args:
        columns: The columns to read. The others are not touched.
        pad: How to pad each column whose arrays vary in length.
        flat: Columns whose arrays are joined end to end instead. `NAME_offsets` then has
            their starts, and the last one's end.
        dtypes: The type for an array, by its name. A number that doesn't fit is an error.
            numpy has no `bfloat16`, so that one needs torch's tensors or a GPU.
        tensors: `numpy` (the default) or `torch`. On a GPU, `torch` (the default) or `dlpack`.
        device: A GPU, such as `cuda:0`.
        drop_last: Whether to leave out a last batch that is short.
        prefetch: How many batches are gathered ahead.
        threads: How many threads gather. Without it, two; or for `transforms`, `pack` and `bucket`
            this rank's share of the cores.
        pinned_buffers: For a GPU, how many page-locked buffers take turns.
        where: Only the samples are read for which this holds, such as `quality > 0.5`. It has the
            language of `mds convert --where`, and reads stored columns.
        transforms: Transforms for a column or a tuple of them. See `mds_streaming.transforms`.
        pack: How to pack documents into rows.
        bucket: A `Bucket`, or its window.
        steps: The batches in all since the run's start, through as many epochs as that takes.
        count: Whether lengths are counted first, so that epochs of `pack`, `where` or a generator
            are exact. Without it, they are where ranks need whole epochs, or the data is small.
        epoch_steps: Spreads each counted epoch over this many steps.
        on_error: `raise`, or `skip` a sample on which a transform fails.
        collate_fn: Makes a batch of a list of transformed samples, in place of our collation.
        timeout: The most seconds to wait for a batch. Without it, there is no limit.
        workers: How many processes run Python functions, and a subclass's `__getitem__`. There,
            the global generators of `random`, numpy and torch are seeded for each sample.
        worker_mode: `process`, or `thread` for code that releases the GIL.
        worker_init_fn: Called once in each worker, with its number.
        multiprocessing_context: How processes start, such as `fork` or `spawn`.
    """

    def __init__(
        self,
        dataset: Stateful,
        native: _native.Batches,
        convert: TensorMaker | None,
        reopen: Callable[[], "Batches"],
        length: int | None,
        draw: Callable[[_native.Position, Mapping[str, Any]], str],
    ) -> None:
        self._draw = draw
        self._beginning = native.beginning
        self._count = 0
        self._length = length
        self._dataset = dataset
        self._convert = convert
        self._reopen = reopen
        self._pass = Pass(native.job, native.start, handed_out=native.handed_out)
        self._native: Iterator[tuple[int, dict[str, Any], _native.Position | None]] = native
        self._stopper = native.stopper()
        self._loads_at_opening: int | None = vars(dataset).get("_loads", 0)

    def __iter__(self) -> "Batches":
        return self

    def __len__(self) -> int:
        """The `steps`, or else all batches of this epoch, with any that came before a resume."""
        if self._length is None:
            raise TypeError("the number of these batches isn't known beforehand")
        return self._length

    def __bool__(self) -> bool:
        return True

    @property
    def num_samples_yielded(self) -> int:
        """The samples, or the packed rows, in the batches so far."""
        return self._pass.samples

    @num_samples_yielded.setter
    def num_samples_yielded(self, samples: int) -> None:
        self._pass.samples = samples

    def __next__(self) -> dict[str, Any]:
        if self._loads_at_opening is not None:
            self._warn_of_a_late_load()
        if self._pass.handed_out and self._pass.handed_out.is_outdated():
            self._open_again(self._pass.samples)
        native = self._native
        try:
            samples, batch, position = next(native)
            if self._convert:
                for name, value in batch.items():
                    is_array = type(value) not in (list, int, bool)
                    batch[name] = self._convert(name, value) if is_array else value
        except BaseException as error:
            was_closed_meanwhile = self._native is not native
            # Going on would skip the batch that failed.
            self.close()
            del native
            if was_closed_meanwhile and isinstance(error, Exception):
                raise StopIteration from None
            raise
        self._pass.samples += samples
        self._count += 1
        # Only now, since a signal's handler may take the state at any line.
        if position and self._pass.handed_out:
            self._pass.handed_out.move_to(position)
        return batch

    def _warn_of_a_late_load(self) -> None:
        is_late = self._loads_at_opening != vars(self._dataset).get("_loads", 0)
        self._loads_at_opening = None
        if is_late:
            warnings.warn(
                "A state was loaded into the data set after `batches()` was called, so these "
                "batches don't go on from it. Load it first, or use their own `load_state_dict`.",
                stacklevel=3,
            )

    def close(self) -> None:
        """Stops the gathering and its fetches, from any thread. Dropping the iterator does too."""
        self._native = iter(())
        self._stopper.stop()

    def show(
        self,
        step: int | None = None,
        *,
        rank: int | None = None,
        samples: int = 100,
        tokenizer: Any = None,
    ) -> Page:
        """A page of what a step held, as stored and as the model gets it. The run doesn't move.

        The step is made again, as by `samples_at`, so a late one of packed rows takes a while.
        Python functions run twice, and the page says if they don't give the same again.

        Args:
            step: Counted from the run's start. Without it, the latest batch's, or else the next.
            rank: Whose batch to show, with replicas counted once. Without it, this rank's.
            samples: The most samples to show.
            tokenizer: Turns ids into text. Without it, a transform's, or the one that the data
                records.
        """
        if (worker_place() or (0, 1))[1] > 1:
            raise TypeError("one of several workers can't tell its rank's steps")
        handed_out = self._pass.handed_out
        position = handed_out.position() if handed_out else self._beginning
        steps = position.step if handed_out else position.step + self._count
        shown: dict[str, Any] = {
            "step": steps - min(self._count, 1) if step is None else step,
            "rank": rank,
            "samples": samples,
            "tokenizer": None,
            "viewable": viewable,
        }
        if tokenizer is not None:
            shown["tokenizer"] = TokenizerSource(tokenizer).definition(None).load()
        return Page(self._draw(position, shown))

    def state_dict(self, all_ranks: bool = False, group: Group = None) -> dict[str, Any]:
        """The position after the batches yielded so far.

        Where there are lanes it has this rank's, and other ranks that load it make theirs again.
        With `all_ranks` it has all; every rank of `group`, as in `AllRanks`, must then call this.
        """
        if (worker_place() or (0, 1))[1] > 1:
            raise TypeError("one of several workers can't tell how far its rank has come")
        if group is not None and not all_ranks:
            raise ValueError("`group` counts only with `all_ranks=True`")
        state = self._pass.state_dict(self._dataset)
        if all_ranks:
            state = gathered(state, group, self._pass.job.ranks())
            self._pass.keep_gathered(state)
        return state

    def load_state_dict(self, state: States) -> None:
        """Goes on from a state, or from the list of all ranks' states."""
        self.close()
        self._dataset.load_state_dict(state)
        self._open_again(0)

    def _open_again(self, samples: int) -> None:
        """A loader follows the pass, so that stays the same object."""
        self.close()
        reopened = vars(self._reopen())
        vars(self._pass).update(vars(reopened.pop("_pass")), samples=samples)
        vars(self).update(reopened)


def has_lanes(dataset: Any, given: Mapping[str, Any]) -> bool:
    """Whether batches with these arguments have rows that depend on earlier samples."""
    return given.get("bucket") is not None or not is_one_to_one(dataset, given)


def is_one_to_one(dataset: Any, given: Mapping[str, Any]) -> bool:
    """Whether each sample gives exactly one row, so that an epoch's size tells its steps."""
    if given.get("pack") is not None or given.get("where") is not None:
        return False
    bucket = given.get("bucket")
    if isinstance(bucket, Bucket) and (bucket.by or bucket.budget):
        names = given.keys() & {"bucket", "pad", "flat", "transforms", "collate_fn"}
        options = describe_batches(dataset, dataset._with_defaults({it: given[it] for it in names}))
        if dataset._rank.shared().next().groups_samples_of(dataset._native, options):
            return False
    transforms = [given.get("transforms")]
    if hooks.has_stream_options(dataset):
        if dataset._rank.shared().next().drops_samples_of(dataset._native):
            return False
        transforms += [stream._transforms for stream in dataset.streams]
    chains = [chain for own in transforms for chain in chains_of(own, as_it_is)]
    links = [link for chain in chains for link in chain.links]
    return not any(isinstance(link, FunctionCall) and link.is_generator for link in links)


def describe_batches(dataset: DatasetCore, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `StreamingDataset.batches`, as Rust takes them. It starts any workers."""
    hooks.check_for_batches(dataset)
    pack = given["pack"]
    if pack is not None and not isinstance(pack, Pack):
        raise TypeError(f"`pack` must be like `Pack(8192)`, but is {pack!r}")
    bucket = given["bucket"]
    bucket = bucket if isinstance(bucket, Bucket | None) else Bucket(bucket)
    options = describe_arrays(given["pad"], given["flat"], given["dtypes"])
    arrays = {
        *options["pad"],
        *options["flat"],
        *options["dtypes"],
        *([pack.column, *pack.per_token] if pack else []),
        *([bucket.by] if bucket and bucket.by else []),
    }
    options["pack"] = vars(pack) if pack else None
    options["bucket"] = None if bucket is None else vars(bucket)
    options["gpu"] = gpu_number(given["device"])
    return {**given, **options, **describe_user_code(dataset, given, arrays, options["gpu"])}


def describe_arrays(
    pad: Mapping[str, Pad] | None, flat: Sequence[str], dtypes: Mapping[str, Any] | None
) -> dict[str, Any]:
    """How columns become arrays, as Rust takes it."""
    if set(flat) & set(pad or {}):
        raise ValueError("a column can be padded or flat, but not both")
    return {
        "pad": {name: vars(padding) for name, padding in (pad or {}).items()},
        "flat": flat,
        "dtypes": dtype_names(dtypes),
        "listed_encodings": replaced_encodings(),
    }


def dtype_names(dtypes: Mapping[str, Any] | None) -> dict[str, str]:
    """numpy's and torch's types, by their names."""
    return {name: dtype_name(dtype) for name, dtype in (dtypes or {}).items()}


def gpu_number(device: Any) -> int | None:
    """The number in `cuda:1`, torch's current one for `cuda`, and `None` for the CPU."""
    match = re.fullmatch(r"cpu|(cuda)(?::(\d+))?", str(device or "cpu"))
    if not match:
        raise ValueError(f"`device` must be like 'cpu' or 'cuda:0', but is {device!r}")
    if not match[1] or match[2]:
        return int(match[2]) if match[2] else None
    try:
        cuda = import_module("torch").cuda
    except ImportError:
        return 0
    return int(cuda.current_device()) if cuda.is_available() else 0


def gpu_memory(options: Mapping[str, Any]) -> type | None:
    """For what `describe_batches` gave, the class that allocates a GPU's tensors, if any."""
    if options["gpu"] is None or options["tensors"] == "dlpack":
        return None
    from mds_streaming.dataset.torch_memory import TorchMemory

    return TorchMemory


def tensor_maker(options: Mapping[str, Any]) -> TensorMaker | None:
    """For what `describe_batches` gave. `None` if Rust's arrays are what was asked for."""
    if options["collate_fn"] is not None:
        return None
    is_on_gpu, tensors = options["gpu"] is not None, options["tensors"]
    kinds = ["torch", "dlpack"] if is_on_gpu else ["numpy", "torch"]
    if tensors not in (None, *kinds):
        raise ValueError(f"on this device, `tensors` must be one of {kinds}, but is {tensors!r}")
    if is_on_gpu:
        return None
    if tensors != "torch":
        if "bfloat16" in options["dtypes"].values():
            raise ValueError(_NO_BFLOAT16)
        return _refuse_bfloat16
    torch = import_module("torch")

    def make(name: str, array: Any) -> Any:
        if bfloat16.holds_bits(array):
            return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
        return torch.from_numpy(array)

    return make


def _refuse_bfloat16(name: str, array: Any) -> Any:
    if bfloat16.holds_bits(array):
        raise ValueError(f"{_NO_BFLOAT16}, or cast {name!r} with `dtypes`")
    return array
