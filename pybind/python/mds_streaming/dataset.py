"""Reading data sets for training."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar, cast

from mds_streaming import _attributes, _own_order, _reading, _states, _steering
from mds_streaming._accelerate import refuse_loss
from mds_streaming._all_ranks import States
from mds_streaming._attributes import Derived, FromShardTable
from mds_streaming._in_place import Remotes
from mds_streaming._job_file import Config, arguments_in
from mds_streaming._native import (
    Dataset,
    Job,
    OrderSettings,
    RankRecord,
    choose_on_mismatch,
    printable,
)
from mds_streaming._opening import Opening, complete_streams, options_among
from mds_streaming._overrides import is_overridden
from mds_streaming._own_order import WorldOf
from mds_streaming._passes import Passes
from mds_streaming._rank import PLACE_ARGUMENTS, Rank
from mds_streaming._shard_table import Counts, ShardTable
from mds_streaming._torch import IterableDataset
from mds_streaming.array import Array
from mds_streaming.batches import Batches, Pack, Pad
from mds_streaming.mixture import ByStream, Mixture, describe_numbers
from mds_streaming.order import Ids, order_of
from mds_streaming.peers import PeerCache
from mds_streaming.shards import Reader
from mds_streaming.sizes import bytes_to_int, number_abbrev_to_int
from mds_streaming.spanner import Spanner
from mds_streaming.stream import WEIGHTS, Path, Stream
from mds_streaming.subset import Subset
from mds_streaming.transforms import Transforms

D = TypeVar("D", bound="StreamingDataset")


class StreamingDataset(Array, IterableDataset):
    """Samples from one or more streams, dealt out to ranks and workers in upstream's order.

    Give either `streams`, or `remote` and `local`. The arguments from `split` to `keep_zip`, and
    `storage_options`, are described with `Stream`, and are the defaults of all streams. `format`,
    `format_options` and `index` are described there too.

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
        peer_cache: The job's nodes, to read from each other's caches before they ask the remote.
        parallel_fetches: How many shards a node fetches at once. Without it, six.
        columns: The columns to read. The others are not touched.
        subset: The samples to read, by their ids through all streams: a `range`, a list of ids, a
            mask, or a `Split`. The data set then behaves as if it had only those.
        mixture: Mixes the streams by a schedule that can be steered, in place of their weights.
        order: Makes each epoch these ids, in this order.
        with_ids: Whether samples and batches get `sample_id` and `stream_id`.
        evaluation: Gives every sample exactly once over all ranks, with no padding. Ranks' counts
            may then differ by one. With `"pad"` they are equal, and samples have `is_padding`.
        rank: This process's place among those that share the data. Without it and the next two,
            they are found at each use, from a live process group or the launcher's variables.
        world_size: The number of such processes.
        ranks_per_node: How many of them are on each node.
        on_mismatch: What becomes of a state from the middle of an epoch of other data or settings:
            `raise` at the load, `defer` that until it is read from, or `warn` and go on. Without
            it, `MDS_ON_MISMATCH`; or else `raise`, and under `mds run` `defer`.
    """

    num_canonical_nodes = Derived()
    shuffle_block_size = Derived()
    shards = FromShardTable[list[Reader]]()
    spanner = FromShardTable[Spanner]()
    samples_per_shard = FromShardTable[Counts]()
    sample_offset_per_shard = FromShardTable[Counts]()
    stream_per_shard = FromShardTable[Counts]()
    samples_per_stream = FromShardTable[Counts]()
    sample_offset_per_stream = FromShardTable[Counts]()
    shards_per_stream = FromShardTable[Counts]()
    shard_offset_per_stream = FromShardTable[Counts]()
    _unique_rank_world = WorldOf(counts_replicas_once=False, has_workers=False)
    _unique_worker_world = WorldOf(counts_replicas_once=False, has_workers=True)
    _parallel_rank_world = WorldOf(counts_replicas_once=True, has_workers=False)
    _parallel_worker_world = WorldOf(counts_replicas_once=True, has_workers=True)

    def __init__(
        self,
        *,
        streams: Sequence[Stream] | None = None,
        remote: Remotes | None = None,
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
        peer_cache: PeerCache | None = None,
        parallel_fetches: int | None = None,
        columns: Sequence[str] | None = None,
        subset: Subset | None = None,
        mixture: Mixture | None = None,
        order: Sequence[int] | Ids | None = None,
        with_ids: bool = False,
        evaluation: bool | str = False,
        rank: int | None = None,
        world_size: int | None = None,
        ranks_per_node: int | None = None,
        on_mismatch: str | None = None,
        format: str | None = None,
        format_options: Mapping[str, Any] | None = None,
        index: Path | None = None,
    ) -> None:
        given = dict(locals())
        # A program may open a data set anew by calling this again.
        self._forget("_opening", "_native", "_shard_table")
        on_mismatch = on_mismatch and choose_on_mismatch(on_mismatch, "raise")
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
        self.initial_physical_nodes: int | None = None
        self.epoch_seed_change = shuffle and sampling_method == "balanced"
        self._columns = columns
        self._evaluation = evaluation
        self._has_begun = False
        self._order_settings()
        _attributes.warn_of_short_predownload(predownload, batch_size)

        self.streams = complete_streams(given)
        opening = Opening.of(self.streams, options_among(given))
        self._has_own_readers = opening.has_own_readers()
        table = ShardTable(opening)
        self.num_streams = len(self.streams)
        self.num_shards = int(table.shards_per_stream.sum())
        self.num_samples = int(table.samples_per_stream.sum())
        self._rank = Rank({name: given[name] for name in PLACE_ARGUMENTS})
        self._passes = Passes(self._rank, on_mismatch)
        vars(self)["_native"] = opening.native
        self._adopt(opening, self._rank.shared())
        if mixture is not None or order is not None:
            # Settings that don't suit those are refused now, and not in a worker.
            self._any_job()

    @classmethod
    def from_config(cls: type[D], config: Config, **overrides: Any) -> D:
        """The data set of a job file, with any arguments in place of the file's."""
        return cls(**arguments_in(config, overrides))

    @property
    def size(self) -> int:
        """The samples that the streams have, which is the range of ids."""
        return self.num_samples

    @property
    def length(self) -> int:
        """The same as `len`, unless a subclass changes that."""
        return StreamingDataset.__len__(self)

    def __len__(self) -> int:
        """This rank's share of an epoch."""
        return self._job().as_of(self._rank.shared().next().rewound()).samples_per_rank()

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
        return _reading.read(self, self._passes.open_pass(self._job))

    def held_state(self) -> Any:
        """What a subclass's `__iter__` has read but not yet yielded, such as a packer's tokens.

        A `StreamingDataLoader` calls this in each worker after each batch, and saves the result.
        """
        return None

    def load_held_state(self, state: Any) -> None:
        """Takes back what `held_state` gave, before `__iter__` is called on a resume."""
        raise NotImplementedError(f"{type(self).__name__} must override `load_held_state` too")

    def resample_streams(self, epoch: int, stream_id: int | None = None) -> tuple[Ids, Ids]:
        """An epoch before it is shuffled: the length of each pass over a shard, and all their ids.

        A subclass may override this, or `_get_work`.
        """
        return self._any_job().unshuffled(self._rank.shared().base().moved_to(epoch), stream_id)

    def _get_work(self, epoch: int, sample_in_epoch: int) -> Ids:
        """This worker's ids for the rest of an epoch. -1 is an empty slot."""
        return _own_order.default_work(self, epoch, sample_in_epoch)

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
        threads: int | None = None,
        pinned_buffers: int = 2,
        transforms: Transforms | None = None,
        pack: Pack | None = None,
        bucket: int | None = None,
        steps: int | None = None,
        on_error: str = "raise",
    ) -> Batches:
        """The next epoch, in the order of iteration, gathered ahead in batches of `batch_size`.

        A batch maps each column of numbers or arrays to one array, and any other to a list.
        `Batches` describes the arguments.
        """
        given = {name: value for name, value in locals().items() if name != "self"}
        return _reading.open_batches(self, given)

    @property
    def next_epoch(self) -> int:
        """The epoch that the next iteration reads."""
        return self._rank.shared().next().epoch

    @next_epoch.setter
    def next_epoch(self, epoch: int) -> None:
        StreamingDataset.set_epoch(self, epoch)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration read this epoch, in workers that are already running too.

        Without calls to this, epochs count up from 0. A loaded state that hasn't been used yet
        still applies, unless it has no whole batch left and `epoch` is the one after its own.
        """
        if epoch < 0:
            raise ValueError(f"`epoch` must be non-negative, but is {epoch}")
        self._refuse_loss()
        if notice := self._passes.set_epoch(self._job(), epoch):
            warnings.warn(printable(notice), stacklevel=2)

    def set_weights(self, weights: ByStream, at_sample: int) -> None:
        """Changes a mixture's weights from a position on, until the next change or phase.

        Every rank must make the same call, and `at_sample` must not be below its `first_unread`.
        """
        _steering.check_counts(at_sample=at_sample)
        self._rank.shared().set_weights(self._job(), describe_numbers(weights), at_sample)

    @property
    def first_unread(self) -> int:
        """The first position of a mixture that this rank and its workers haven't read ahead to."""
        return self._rank.shared().first_unread(self._job())

    def samples_at(self, step: int, epoch: int = 0, **batching: Any) -> list[int]:
        """The ids in a global batch, rank after rank. Steps count from `epoch` on, through others.

        Packed or bucketed batches are made again, with these arguments of `batches` or the latest.
        """
        return _steering.samples_at(self, step, epoch, batching)

    def skip_steps(self, steps: int) -> None:
        """Makes the next iteration start so many global batches later, in any epoch."""
        _steering.check_counts(steps=steps)
        self._passes.skip_steps(self._job(), steps)

    def state_dict(
        self, num_samples: int | None = None, from_beginning: bool | None = None
    ) -> dict[str, Any]:
        """The position after `num_samples`, which upstream can load too.

        With no arguments, as torchdata calls it, it gives this process's place in its own pass.
        After `batches` with `pack`, `bucket` or `steps`, it is the position after the latest batch.

        Args:
            num_samples: What all ranks together have consumed, with replicas counted once.
            from_beginning: Whether that counts from the epoch's start, or from where it resumed.
        """
        return _states.save(self, num_samples, from_beginning)

    def load_state_dict(self, obj: States) -> None:
        """Makes the next iteration go on from our state, upstream's, or a list of all ranks'."""
        _states.load(self, obj)
        self._loads: int = vars(self).get("_loads", 0) + 1

    @property
    def epoch_size(self) -> int:
        """The samples in an epoch, over all ranks. Setting it counts from the next epoch."""
        if "_rank" not in vars(self):
            return cast(int, vars(self).get("epoch_size"))
        return self._rank.shared().epoch_size(self._any_job())

    @epoch_size.setter
    def epoch_size(self, size: int | str | None) -> None:
        # A subclass may note its own argument here, before or after it opens the data set.
        if "_rank" not in vars(self):
            vars(self)["epoch_size"] = size
        elif size and number_abbrev_to_int(size) != self.epoch_size:
            self._reweigh(None, "epoch_size", number_abbrev_to_int(size))

    @property
    def cache_usage(self) -> int:
        """The bytes on disk that count against `cache_limit`."""
        return self._native.cache_usage()

    def prepare_shard(self, shard_id: int, blocking: bool = True) -> None:
        """Makes sure that a shard is on disk, whole and decompressed.

        Without `blocking`, this returns at once if another process is already fetching it.
        """
        self._native.prepare_shard(shard_id, blocking)

    def evict_shard(self, shard_id: int) -> None:
        """Removes a shard from the cache. Files that can't be made again are left alone."""
        self._native.evict_shard(shard_id)

    def evict_coldest_shard(self) -> None:
        """Removes the cached shard that was opened longest ago."""
        self._native.evict_coldest_shard()

    def stats(self) -> dict[str, float]:
        """What reading has cost so far, summed over this rank's workers, by name."""
        return self._counting().stats()

    def prometheus(self, **labels: object) -> str:
        """The same figures in Prometheus's text format, with these labels on every line."""
        return self._counting().prometheus([(name, str(labels[name])) for name in labels])

    def __setattr__(self, name: str, value: Any) -> None:
        if "_opening" not in vars(self):
            return super().__setattr__(name, value)
        _attributes.check_settable(self, name, value)
        if self._opening.has_mixture:
            _steering.check_settable(self, name, value)
        is_watched = name in _attributes.OF_THE_RUN | _attributes.OF_THE_OPENING
        is_changed = is_watched and vars(self).get(name) != value
        super().__setattr__(name, value)
        if is_changed and name in _attributes.OF_THE_RUN:
            self._rank.shared().resettle(self._any_job(), self.initial_physical_nodes)
        elif is_changed:
            self._forget("_native")

    def _stream_changed(self, stream: Stream, name: str, value: Any) -> None:
        if name not in WEIGHTS:
            # Not opened again at once, since `remote` and `local` are set one after the other.
            return self._forget("_native", "_shard_table")
        for number, own in enumerate(self._opening.streams):
            if own is stream:
                self._reweigh(number, name, int(value) if name == "choose" else value)

    def _reweigh(self, stream: int | None, name: str, value: float) -> None:
        self._passes.refuse_change_of_run(name)
        self._rank.shared().reweigh(self._any_job(), stream, {name: value})

    @cached_property
    def _native(self) -> Dataset:
        """Rust's data set. If an attribute has been set since, it is opened again."""
        options = {name: getattr(self, name) for name in _attributes.OF_THE_OPENING}
        self._adopt(self._opening.again(options), self._rank.shared())
        return self._opening.native

    @cached_property
    def _shard_table(self) -> ShardTable:
        return ShardTable(self._opening)

    def _adopt(self, opening: Opening, record: RankRecord) -> None:
        record.count_reading_of(opening.native)
        self._opening = opening
        for stream in opening.streams:
            stream._watch(self)

    def _forget(self, *names: str) -> None:
        for name in names:
            vars(self).pop(name, None)

    def _counting(self) -> Dataset:
        self._rank.shared().count_reading_of(self._native)
        return self._native

    def _order_settings(self) -> OrderSettings:
        return OrderSettings(order_of(self))

    def _job(self) -> Job:
        return self._job_in(self._rank.world()[0])

    def _job_in(self, world: tuple[int, int, int]) -> Job:
        updates = self._rank.shared().updates() if self._opening.has_mixture else None
        return Job(self._native, self._order_settings(), world, updates)

    def _any_job(self) -> Job:
        """For what doesn't depend on the rank's place, which may not be known yet."""
        return self._job_in((0, self.replication or 1, 1))

    def _refuse_loss(self) -> None:
        refuse_loss(self._job, lambda: self._rank.shared().next().rewound())

    def _reads_plainly(self) -> bool:
        """Whether a sample is just what Rust makes of it."""
        methods = [
            getattr(method, "__func__", None) for method in (self.__getitem__, self.get_item)
        ]
        return methods == _PLAIN_METHODS and not self._has_own_readers

    def _may_hold_samples(self) -> bool:
        """Whether a subclass has an `__iter__` of its own."""
        return type(self).__iter__ is not StreamingDataset.__iter__

    def _saves_held_samples(self) -> bool:
        return is_overridden(self, StreamingDataset, "held_state")

    def _marks_padding(self) -> bool:
        return self._evaluation == "pad"

    def _can_give_batches(self) -> bool:
        return self._reads_plainly() and not (
            self._may_hold_samples() or _own_order.is_used_by(self)
        )

    def _check_for_batches(self) -> None:
        if not self._can_give_batches():
            raise TypeError(
                f"`batches` would skip how {type(self).__name__} reads or orders samples: use a "
                "StreamingDataLoader, or give a plain StreamingDataset `transforms`"
            )

    def __getstate__(self) -> dict[str, Any]:
        self._refuse_loss()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._adopt(self._opening, self._rank.inherited)


_PLAIN_METHODS = [Array.__getitem__, StreamingDataset.get_item]
