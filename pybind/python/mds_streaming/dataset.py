"""Reading data sets for training."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from mds_streaming import _native
from mds_streaming._cursor import Cursor
from mds_streaming._overrides import refuse_overrides
from mds_streaming._pass import Pass
from mds_streaming._rank import Rank, worker_place
from mds_streaming._settable import Opened, Settable
from mds_streaming._shard_table import ShardTable
from mds_streaming.array import Array
from mds_streaming.batches import Batches, Pad, converter, dtype_names, gpu_number
from mds_streaming.encodings import replaced_encodings
from mds_streaming.shards import READERS
from mds_streaming.sizes import bytes_to_int, number_abbrev_to_int
from mds_streaming.stream import Path, Stream, stream_class
from mds_streaming.subset import Subset, describe

if TYPE_CHECKING:
    import torch

    IterableDataset = torch.utils.data.IterableDataset[Any]
elif find_spec("torch"):
    from torch.utils.data import IterableDataset
else:
    IterableDataset = object


class StreamingDataset(ShardTable, Settable, Array, IterableDataset):
    """Samples from one or more streams, dealt out to ranks and workers in upstream's order.

    Give either `streams`, or `remote` and `local`. The arguments from `split` to `keep_zip`, and
    `storage_options`, are described with `Stream`, and are the defaults of all streams.

    Args:
        epoch_size: Samples in an epoch over all ranks, such as `"10m"`. Streams are sampled or
            repeated to fill it.
        predownload: How many samples ahead of each worker to fetch. Without it, the look-ahead
            follows the measured rates of consuming and fetching.
        cache_limit: The most bytes for the caches of all streams, such as `"100gb"`.
        sampling_method: Whether a stream that gives only some of its samples gives other ones in
            each epoch (`balanced`) or the same (`fixed`).
        sampling_granularity: How many of a shard's samples are picked at a time for that.
        partition_algo: `relaxed` can resume on any number of nodes; `orig` can't.
        num_canonical_nodes: The parts into which an epoch is cut, whatever the cluster. Without
            it, the first run's nodes, or 64 times that for `py1s` and `py2s`.
        batch_size: Samples in one rank's batch, as in the DataLoader. Iteration needs it.
        shuffle: Whether to shuffle.
        shuffle_algo: `py1e`, `py1br`, `py1s`, `py2s` or `naive`.
        shuffle_seed: The seed of all shuffling and sampling.
        shuffle_block_size: How far samples move. Without it, 4,000,000 over the canonical nodes,
            and at least 262,144.
        batching_method: `random`, `stratified`, `per_stream` or `device_per_stream`.
        allow_unsafe_types: Whether to read `pkl` columns, which can run any code.
        replication: How many consecutive ranks get the same samples.
        stream_name: The registered class of the stream for `remote` and `local`.
        stream_config: More arguments for that class.
        compressed_cache: Whether a shard that `cache_limit` pushes out keeps its compressed form,
            so that using it again needs no download.
        shared_cache: A folder that all nodes see. Each shard is then fetched once, for them all.
        shared_cache_limit: The most bytes in that folder.
        parallel_fetches: How many shards a node fetches at once. Without it, six.
        columns: The columns to read. The others are not touched.
        subset: The samples to read, by their ids through all streams: a `range`, a list of ids, a
            mask, or a `Split`. The data set then behaves as if it had only those.
        evaluation: Gives every sample exactly once over all ranks, with no padding. Ranks' counts
            may then differ by one.
        rank: This process's place among those that share the data. Without it and the next two,
            they are found at each use, from a live process group or the launcher's variables.
        world_size: The number of such processes.
        ranks_per_node: How many of them are on each node.
        on_mismatch: What becomes of a state from the middle of an epoch of other data or settings:
            `raise` at the load, `defer` that until it is read from, or `warn` and go on. Without
            it, `MDS_ON_MISMATCH`; or else `raise`, and under `mds run` `defer`.
    """

    def __init__(
        self,
        *,
        streams: Sequence[Stream] | None = None,
        remote: Path | None = None,
        local: Path | None = None,
        split: str | None = None,
        download_retry: int = 2,
        download_timeout: float = 60,
        validate_hash: str | None = None,
        keep_zip: bool = False,
        epoch_size: int | str | None = None,
        predownload: int | None = None,
        cache_limit: int | str | None = None,
        sampling_method: str = "balanced",
        sampling_granularity: int = 1,
        partition_algo: str = "relaxed",
        num_canonical_nodes: int | None = None,
        batch_size: int | None = None,
        shuffle: bool = False,
        shuffle_algo: str = "py1e",
        shuffle_seed: int = 9176,
        shuffle_block_size: int | None = None,
        batching_method: str = "random",
        allow_unsafe_types: bool = False,
        replication: int | None = None,
        stream_name: str = "stream",
        stream_config: dict[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        compressed_cache: bool = False,
        shared_cache: Path | None = None,
        shared_cache_limit: int | str | None = None,
        parallel_fetches: int | None = None,
        columns: Sequence[str] | None = None,
        subset: Subset | None = None,
        evaluation: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        ranks_per_node: int | None = None,
        on_mismatch: str | None = None,
    ) -> None:
        # A program may open a data set anew by calling this again.
        vars(self).pop("_opened", None)
        self._on_mismatch = on_mismatch and _native.choose_on_mismatch(on_mismatch, "raise")
        if bool(streams) == bool(remote or local):
            raise ValueError("You must provide either `streams` or `remote`/`local`, but not both")
        self.predownload = predownload
        self.cache_limit = bytes_to_int(cache_limit) if cache_limit else None
        self.sampling_method = sampling_method
        self.sampling_granularity = sampling_granularity
        self.partition_algo = partition_algo
        self.num_canonical_nodes = num_canonical_nodes
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.shuffle_algo = shuffle_algo
        self.shuffle_seed = shuffle_seed
        self.shuffle_block_size = shuffle_block_size
        self.batching_method = batching_method
        self.allow_unsafe_types = allow_unsafe_types
        self.replication = replication
        self.initial_physical_nodes = None
        self._columns, self._has_subset = columns, subset is not None
        self._evaluation, self._has_begun = evaluation, False
        self._order_settings()
        if predownload is not None and batch_size is not None and predownload < batch_size:
            warnings.warn(
                f"predownload < batch_size ({predownload} < {batch_size}). This may result in "
                "slower batch time. Recommendation is to set no `predownload`, so that it adapts",
                stacklevel=2,
            )

        defaults: dict[str, Any] = {
            "remote": remote,
            "local": local,
            "split": split,
            "download_retry": download_retry,
            "download_timeout": download_timeout,
            "validate_hash": validate_hash,
            "keep_zip": keep_zip,
        }
        if streams and (stream_name != "stream" or stream_config):
            raise ValueError("`stream_name` and `stream_config` don't apply to given `streams`")
        self.streams = streams or [stream_class(stream_name)(**defaults | (stream_config or {}))]
        for stream in self.streams:
            if not streams:
                # Not as a default, which a folder among several streams passes over.
                stream.storage_options = stream.storage_options or storage_options
            stream.apply_default({**defaults, "storage_options": storage_options})
        refuse_overrides(self, ["resample_streams", "_get_work"])
        self._own_shards = [stream._own_shards(allow_unsafe_types) for stream in self.streams]
        kinds = {type(shard) for shards in self._own_shards for shard in shards or []}
        self._has_own_readers = not kinds.issubset(READERS.values())

        options = {
            "epoch_size": number_abbrev_to_int(epoch_size) if epoch_size else None,
            "shuffle_seed": shuffle_seed,
            "cache_limit": self.cache_limit,
            "compressed_cache": compressed_cache,
            "shared_cache": os.path.abspath(shared_cache) if shared_cache else None,
            "shared_cache_limit": bytes_to_int(shared_cache_limit) if shared_cache_limit else None,
            "parallel_fetches": parallel_fetches,
            "predownload": predownload,
            "columns": columns,
            "subset": describe(subset),
            "allow_unsafe_types": allow_unsafe_types,
        }
        opened = self._open(options)
        self._rank = Rank(
            {"rank": rank, "world_size": world_size, "ranks_per_node": ranks_per_node}
        )
        self._counting()
        self._describe_shares()
        self._watch_attributes(opened)

    @property
    def size(self) -> int:
        """The samples that the streams have, which is the range of ids."""
        return self.num_samples

    @property
    def length(self) -> int:
        """The same as `len`."""
        return self._upcoming_job().samples_per_rank()

    def __len__(self) -> int:
        """This rank's share of an epoch."""
        return self._upcoming_job().samples_per_rank()

    def get_item(self, sample_id: int, retry: int = 7) -> Any:
        """One sample, by id. Its shard is fetched if need be.

        `retry` is upstream's guard against a shard's eviction in mid-read, which can't happen here.
        """
        if self._has_own_readers:
            shard, index = self.spanner[sample_id]
            return self._native.read_with(sample_id, lambda: self.shards[shard][index])
        return self._native.get(sample_id)

    def original_id(self, sample_id: int) -> int:
        """The id that a sample would have without `subset`."""
        return self._native.original_id(sample_id)

    def __iter__(self) -> Iterator[Any]:
        """This worker's samples for the next epoch, each through `__getitem__` and `get_item`."""
        self._refuse_loss()
        # These take their epoch at once, and others at their first sample.
        if worker_place() or self._rank.has_loaded_cursor:
            self._rank.check_next(self._job())
        return self._read_pass(self._rank.open_pass())

    def batches(
        self,
        *,
        columns: Sequence[str] | None = None,
        pad: Mapping[str, Pad] | None = None,
        flat: Sequence[str] = (),
        dtypes: Mapping[str, Any] | None = None,
        tensors: str | None = None,
        device: Any = None,
        drop_last: bool = False,
        prefetch: int = 8,
        threads: int = 2,
        pinned_buffers: int = 2,
    ) -> Batches:
        """The next epoch, in the order of iteration, gathered ahead in batches of `batch_size`.

        A batch maps each column of numbers or arrays to one array, and any other to a list.

        Args:
            columns: The columns to read. The others are not touched.
            pad: How to pad each column whose arrays vary in length.
            flat: Columns whose arrays are joined end to end instead. `NAME_offsets` then has
                their starts, and the last one's end.
            dtypes: The type for an array, by its name. A number that doesn't fit is an error.
            tensors: `numpy` (the default) or `torch`. On a GPU, `torch` (the default) or `dlpack`.
            device: A GPU, such as `cuda:0`.
            drop_last: Whether to leave out a last batch that is short.
            prefetch: How many batches are gathered ahead.
            threads: How many threads gather.
            pinned_buffers: For a GPU, how many page-locked buffers take turns.
        """
        if not self._reads_plainly() or self._may_hold_samples():
            raise TypeError(
                f"`batches` would skip how {type(self).__name__} reads a sample: use a "
                "DataLoader, or change whole batches of a plain StreamingDataset"
            )
        if set(flat) & set(pad or {}):
            raise ValueError("a column can be padded or flat, but not both")
        gpu = gpu_number(device)
        convert = converter(tensors, gpu is not None)
        padding = {name: vars(how) for name, how in (pad or {}).items()}
        options: dict[str, Any] = {"columns": columns, "pad": padding, "flat": flat}
        options |= {"dtypes": dtype_names(dtypes)}
        options |= {"drop_last": drop_last, "listed_encodings": replaced_encodings(), "gpu": gpu}
        options |= {"prefetch": prefetch, "threads": threads, "pinned_buffers": pinned_buffers}
        options |= {"is_copied_at_once": convert is not None}
        job, notices = self._begin()
        self._rank.check_next(job)
        with self._rank.trial_pass() as start:
            native, more = self._native.batches(job, start, worker_place() or (0, 1), options)
        _tell(notices + more)
        return Batches(self, native, convert, Pass(job, start))

    def _reads_plainly(self) -> bool:
        """Whether a sample is just what Rust makes of it."""
        methods = [getattr(it, "__func__", None) for it in (self.__getitem__, self.get_item)]
        return methods == _PLAIN_METHODS and not self._has_own_readers

    def _may_hold_samples(self) -> bool:
        """Whether a subclass has an `__iter__` of its own."""
        return type(self).__iter__ is not StreamingDataset.__iter__

    def _begin(self) -> tuple[_native.Job, list[str]]:
        if self.batch_size is None:
            raise ValueError(
                "Please pass `batch_size` to StreamingDataset, the same as to the DataLoader: "
                "the order depends on it"
            )
        self._refuse_other_streams()
        (world, notices), self._has_begun = self._rank.world(), True
        return _native.Job(self._counting(), self._order_settings(), world), notices

    def _read_pass(self, cursor: Cursor) -> Iterator[Any]:
        (job, notices), is_plain, worker = self._begin(), self._reads_plainly(), worker_place()
        if cursor.start is None:
            self._rank.check_next(job)
            cursor.start = self._rank.own().begin()
        cursor.job = job
        place = worker or (0, 1)
        samples = self._native.samples(job, cursor.start, place, cursor.skipped, not is_plain)
        _tell(notices + samples.notices())
        if is_plain:
            cursor.native_count = samples.delivered()
            yield from samples
        else:
            get = self.__getitem__
            for sample_id in samples:
                sample = get(sample_id)
                cursor.delivered += 1
                yield sample
        cursor.has_ended = True

    def __getstate__(self) -> dict[str, Any]:
        self._refuse_loss()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_opened" not in state:
            # Release 0.1.0 pickled no such thing, but its Rust side knows what it was opened with.
            described, options, _ = self._native.__reduce__()[1]
            vars(self)["_opened"] = Opened(self._native, list(self.streams), described, options)
        self._opened.native.count_in(self._rank.inherited)
        self._watch_attributes(self._opened)


_PLAIN_METHODS = [Array.__getitem__, StreamingDataset.get_item]


def _tell(notices: list[str]) -> None:
    """Warns once for a rank, however many workers it has."""
    for notice in notices if (worker_place() or (0, 1))[0] == 0 else []:
        warnings.warn(notice, stacklevel=3)
