"""A DataLoader that can say where it is."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils.pin_memory import pin_memory

from mds_streaming._native import Uploader
from mds_streaming.dataset import hooks
from mds_streaming.dataset.batches import gpu_number, has_lanes, is_one_to_one
from mds_streaming.dataset.state import lookup
from mds_streaming.dataset.state.all_ranks import Group, States, gathered, with_fixed_keys
from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.dataset.torch_memory import TorchMemory
from mds_streaming.dataset.user_code import check_worker_mode
from mds_streaming.loader import batch_options, lightning, loader_state, positions
from mds_streaming.loader.loader_state import Iteration, Shape
from mds_streaming.loader.positions import Positions, Resumed
from mds_streaming.loader.workers import pool
from mds_streaming.loader.workers.maker import Recipe, Resumption
from mds_streaming.loader.workers.processes import Processes
from mds_streaming.loader.workers.threads import NoWorkers, Threads
from mds_streaming.transforms.workers import Persistent

#: The options that only our own collation acts on, or whose results only it can join.
_FOR_COLUMNS = {"dtypes", "flat", "pack", "pad", "pinned_buffers", "tensors", "transforms"}


class _CountingCollator:
    """Sends the number of samples along with each batch, whatever shape collation gives it."""

    def __init__(self, collate: Callable[[Any], Any], is_batched: bool) -> None:
        self._collate, self._is_batched = collate, is_batched

    def __call__(self, samples: Any) -> tuple[int, Any]:
        return len(samples) if self._is_batched else 1, self._collate(samples)


class _KeptWorkers:
    """The pipeline's persistent workers, where torch keeps its own. Trainers end them there."""

    def __init__(self, workers: Persistent) -> None:
        self.workers = workers

    def _shutdown_workers(self) -> None:
        self.workers.close()

    __del__ = _shutdown_workers


class StreamingDataLoader(DataLoader[Any]):
    """torch's `DataLoader`, with the same batches, faster workers, and a state to resume from.

    It takes every option of `StreamingDataset.batches`. With one that torch's loader lacks, such as
    `transforms`, `pack` or `steps`, its batches come from there, and `num_workers` run the Python
    functions. They come from there too, on `num_workers` threads, if they are the very same.

    Args:
        device: A GPU, such as `cuda:0`, to which each batch's tensors are uploaded.
        worker_mode: `process`, or `thread` for code that releases the GIL.
    """

    _has_drawn_seed = False
    _has_prefetch_factor = False
    _batch_options: Mapping[str, Any] = {}
    _device: Any = None
    worker_mode = "process"

    def __init__(
        self, *args: Any, device: Any = None, worker_mode: str = "process", **kwargs: Any
    ) -> None:
        self._iteration = Iteration()
        self._batch_options = batch_options.take(kwargs, batch_options.OF_THE_PIPELINE)
        if "workers" in self._batch_options:
            kwargs["num_workers"] = kwargs.get("num_workers") or self._batch_options["workers"]
        self._has_prefetch_factor = kwargs.get("prefetch_factor") is not None
        self._device = device
        self.worker_mode = worker_mode
        dataset = args[0] if args else kwargs.get("dataset")
        if hooks.has_stream_options(dataset):
            self._batch_options = {"transforms": {}, **self._batch_options}
        if (self._batch_options or device) and len(args) < 2:
            kwargs.setdefault("batch_size", getattr(dataset, "batch_size", None))
        super().__init__(*args, **kwargs)
        if self._batch_options:
            self._check_batch_options()
        self._check_workers()
        # A run of `steps` is one epoch to a trainer, whichever the data set is in.
        if isinstance(self.dataset, StreamingDataset) and "steps" not in self._batch_options:
            # That is where Lightning tells the epoch, which it alone knows after some resumes.
            self.sampler.set_epoch = self.dataset.set_epoch  # type: ignore[attr-defined]

    def _check_batch_options(self) -> None:
        names = ", ".join(f"`{name}`" for name in self._batch_options)
        if not isinstance(self.dataset, StreamingDataset):
            raise TypeError(f"a loader with {names} needs a StreamingDataset")
        hooks.check_for_batches(self.dataset)
        if self.batch_size is None or self.batch_size != self.dataset.batch_size:
            raise ValueError(
                f"a loader with {names} needs the data set's `batch_size`, which is "
                f"{self.dataset.batch_size}, but has {self.batch_size}"
            )
        if self._batch_options.get("workers", self.num_workers) != self.num_workers:
            raise ValueError("`workers` and `num_workers` are the same option: give only one")
        if "prefetch" in self._batch_options and self._has_prefetch_factor:
            raise ValueError("`prefetch` is `prefetch_factor` times `num_workers`: give only one")

    def _check_workers(self) -> None:
        check_worker_mode(self.worker_mode, self.multiprocessing_context)
        if (self._device or self.worker_mode == "thread") and not self._has_own_workers():
            raise TypeError(
                "a loader with `device` or threads needs a StreamingDataset, and can't override "
                "`_get_iterator`"
            )
        if self.worker_mode == "thread" and self._source_of_samples() is None:
            raise TypeError(
                "threads would share what a data set's own `__iter__` keeps: use processes"
            )

    def _has_own_workers(self) -> bool:
        return (
            isinstance(self.dataset, StreamingDataset)
            and type(self)._get_iterator is DataLoader._get_iterator
        )

    def _has_own_count(self) -> bool:
        return type(self)._get_batch_size is not StreamingDataLoader._get_batch_size

    def _is_in_order(self) -> bool:
        return self.num_workers <= 1 or getattr(self, "in_order", True)

    def _tracks_workers(self) -> bool:
        """Whether a count of samples may not tell the position. It is the same on all ranks."""
        if self._batch_options or self._has_own_count() or not self._has_own_workers():
            return False
        dataset = self._source_of_samples()
        return (
            dataset is None
            or not self._is_in_order()
            or (self.batch_size or 1) != dataset.batch_size
        )

    def _has_lanes(self) -> bool:
        return has_lanes(self.dataset, self._batch_options)

    @property
    def num_samples_yielded(self) -> int:
        """The samples in the latest iteration's batches so far."""
        return self._iteration.samples

    @num_samples_yielded.setter
    def num_samples_yielded(self, samples: int) -> None:
        vars(self).setdefault("_iteration", Iteration()).samples = samples

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {
            "_iteration": Iteration(self.num_samples_yielded),
            "_iterator": None,
        }

    def __len__(self) -> int:
        """The batches in a whole epoch, padding included, since trainers stop at this number."""
        if "steps" in self._batch_options:
            return int(self._batch_options["steps"])
        if "epoch_steps" in self._batch_options:
            return int(self._batch_options["epoch_steps"])
        collating = {} if self.collate_fn is default_collate else {"collate_fn": self.collate_fn}
        if not is_one_to_one(self.dataset, {**collating, **self._batch_options}):
            return self._counted_steps()
        dataset = self._source_of_samples()
        if dataset is None or (
            type(dataset).__len__ is not StreamingDataset.__len__
            or hooks.has_own_order(dataset)
            or not self.batch_size
            or self.batch_size != dataset.batch_size
        ):
            return super().__len__()
        job = dataset._job()
        count = job.bucketed_batches if self._has_lanes() else job.batches
        return count(dataset._rank.shared().next().rewound(), self.drop_last)

    def _counted_steps(self) -> int:
        """Those of the epoch that is being read, or else of the next."""
        if lightning.is_preparing_to_train():
            raise ValueError(
                "Lightning takes all epochs to be as long as the first, but packed or filtered "
                "ones differ: pass `steps`, or the most of `steps_in_epochs` as `epoch_steps`"
            )
        dataset = cast(StreamingDataset, self.dataset)
        if self._iteration.is_running and self._iteration.of_batches:
            steps = self._iteration.of_batches.start.epoch_steps()
        else:
            given = dataset._with_defaults(self._options_of_batches(dataset))
            (steps,) = lookup.steps_in_epochs(dataset, [dataset.next_epoch], given)
        if steps is None:
            raise TypeError("uncounted batches have no known number: pass `count=True`, or `steps`")
        return steps

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        iteration = Iteration(is_running=True)
        dataset = self.dataset
        if isinstance(dataset, StreamingDataset):
            iteration.job, iteration.start = dataset._job(), dataset._rank.shared().next()
        resumed = self._iteration.resumed_at(iteration.start)
        self._iteration = iteration
        try:
            for samples, batch in self._counted_batches(iteration, resumed):
                # A subclass's `__iter__` may have chosen another epoch.
                if not (iteration.samples or iteration.positions) and isinstance(
                    dataset, StreamingDataset
                ):
                    iteration.job, iteration.start = dataset._job(), dataset._rank.shared().base()
                iteration.samples += samples
                yield batch
        finally:
            iteration.is_running = False

    def _source_of_samples(self) -> StreamingDataset | None:
        """The data set, if what it yields is known to be its order's samples, one by one."""
        dataset = self.dataset
        is_known = isinstance(dataset, StreamingDataset) and not hooks.may_hold_samples(dataset)
        return cast(StreamingDataset, dataset) if is_known else None

    def _counted_batches(
        self, iteration: Iteration, resumed: Resumed | None
    ) -> Iterator[tuple[int, Any]]:
        dataset = self._source_of_samples()
        if (
            dataset is not None
            and not resumed
            and (self._batch_options or self._can_gather(dataset))
        ):
            return self._gathered_batches(dataset)
        if self._has_own_workers():
            return self._batches_of_workers(iteration, resumed)
        is_batched = self.batch_sampler is not None
        if self._has_own_count() or (dataset is None and not is_batched):
            return ((self._get_batch_size(batch), batch) for batch in super().__iter__())
        # The iterator keeps the collator that it is made with, so the attribute can go back.
        collate = self.collate_fn
        self.collate_fn = _CountingCollator(collate, is_batched)
        try:
            return super().__iter__()
        finally:
            self.collate_fn = collate

    def _batches_of_workers(
        self, iteration: Iteration, resumed: Resumed | None
    ) -> Iterator[tuple[int, Any]]:
        dataset = cast(StreamingDataset, self.dataset)
        count = max(1, self.num_workers)
        if resumed or self._tracks_workers():
            iteration.positions = Positions.at_start(count, resumed)
        gpu = gpu_number(self._device)
        workers = self._start_workers(dataset)
        turns = pool.Turns(
            resumed.resumptions() if resumed else [Resumption()] * count,
            resumed.entry["next_worker"] if resumed else 0,
            self.prefetch_factor or 1,
            self._is_in_order(),
            None if gpu is None else Uploader(dataset._native, gpu, TorchMemory),
        )
        deliveries = workers.deliveries(turns)
        if self.pin_memory and gpu is None and torch.cuda.is_available():
            deliveries = pool.pinned(workers, deliveries, is_ahead=self.num_workers > 0)
        try:
            for delivery in deliveries:
                assert delivery.progress
                samples = self._count(delivery.content, delivery.progress.items)
                if iteration.positions:
                    iteration.positions = iteration.positions.after(
                        delivery.worker, delivery.progress, samples
                    )
                yield samples, delivery.content
            iteration.positions = iteration.positions and replace(
                iteration.positions, has_ended=True
            )
        finally:
            deliveries.close()
            if not self.persistent_workers:
                workers.close()

    def _start_workers(self, dataset: StreamingDataset) -> pool.Pool:
        persistent: Any = self._iterator
        if isinstance(persistent, pool.Pool):
            if persistent.is_usable():
                return persistent
            persistent.close()
        recipe = Recipe(dataset, self.batch_size, self.drop_last, self.collate_fn)
        seed = self._draw_seed()
        arguments = (recipe, self.num_workers, self.worker_init_fn, self.timeout)
        workers: Any
        if self.num_workers == 0:
            if self.timeout:
                raise ValueError("a `timeout` can't end a wait on this thread: set `num_workers`")
            workers = NoWorkers(recipe)
        elif self.worker_mode == "thread":
            workers = Threads(*arguments)
        else:
            workers = Processes(
                *arguments, self.multiprocessing_context or torch.multiprocessing, seed
            )
        self._iterator = workers if self.persistent_workers else None
        return cast(pool.Pool, workers)

    def _draw_seed(self) -> int:
        """torch draws its workers' seed so, which moves the generator that dropout uses too."""
        self._has_drawn_seed = True
        return int(torch.empty((), dtype=torch.int64).random_(generator=self.generator))

    def _count(self, batch: Any, items: int) -> int:
        if self._has_own_count():
            return self._get_batch_size(batch)
        if self.batch_size is None and self._source_of_samples() is None:
            # The subclass may make batches itself.
            with suppress(TypeError):
                return self._get_batch_size(batch)
        return items

    def _can_gather(self, dataset: StreamingDataset) -> bool:
        is_custom = self._has_own_count() or not self._has_own_workers()
        if (
            is_custom
            or not (hooks.can_give_batches(dataset) and hooks.reads_plainly(dataset))
            or (self.worker_init_fn and self.num_workers)
            or self.collate_fn is not default_collate
        ):
            return False
        if self._device and self.batch_size == dataset.batch_size:
            return True
        if self.pin_memory:
            return False
        return self.batch_size == dataset.batch_size and hooks.is_collated_as_by_torch(dataset)

    def _gathered_batches(self, dataset: StreamingDataset) -> Iterator[tuple[int, Any]]:
        if not (self.persistent_workers and self._has_drawn_seed):
            self._draw_seed()
        options = self._options_of_batches(dataset)
        try:
            batches = dataset.batches(**options)
            self._iteration.of_batches = batches._pass if batches._pass.handed_out else None
            is_pinned = self.pin_memory and torch.cuda.is_available() and not self._device
            before = 0
            for batch in batches:
                samples, before = batches.num_samples_yielded - before, batches.num_samples_yielded
                yield samples, pin_memory(batch) if is_pinned else batch  # type: ignore[no-untyped-call]
        except Exception:
            # One of them may be blocked.
            if isinstance(options["workers"], Persistent):
                options["workers"].close()
            raise

    def _options_of_batches(self, dataset: StreamingDataset) -> dict[str, Any]:
        options: dict[str, Any] = {
            name: self._device if name == "device" else getattr(self, name)
            for name in batch_options.OF_ANY_LOADER
        }
        # Without an option for columns, a subclass's samples become just what torch makes of them.
        is_by_column = hooks.reads_plainly(dataset) or self._batch_options.keys() & _FOR_COLUMNS
        if self.collate_fn is default_collate and is_by_column:
            options |= {"collate_fn": None, "tensors": "torch"}
        if self._has_prefetch_factor:
            options["prefetch"] = (self.prefetch_factor or 1) * self.num_workers
        if not self._batch_options:
            return options | {"workers": 0, "threads": max(2, self.num_workers)}
        return options | dict(self._batch_options) | {"workers": self._workers_of_batches()}

    def _workers_of_batches(self) -> int | Persistent:
        if not self.persistent_workers:
            return self.num_workers
        kept: Any = self._iterator or _KeptWorkers(Persistent(self.num_workers))
        self._iterator = kept
        return cast(Persistent, kept.workers)

    def _get_batch_size(self, batch: Any) -> int:
        """The samples in a batch that the data set made itself. A subclass's count always wins."""
        if isinstance(batch, Tensor):
            return len(batch)
        if not isinstance(batch, Mapping):
            return len(batch[0])
        if not batch:
            raise ValueError("Batch is empty")
        return len(next(iter(batch.values())))

    def state_dict(self, all_ranks: bool = False, group: Group = None) -> dict[str, Any] | None:
        """The position after the batches yielded so far. `None` for other kinds of data set.

        With lanes, `in_order=False` or an `__iter__` that filters or packs, each rank has its own.
        With `all_ranks` it has those of all, and every rank of `group`, as in `AllRanks`, must call
        this. Lightning's checkpoints get that by themselves.
        """
        if not isinstance(self.dataset, StreamingDataset):
            return None
        if group is not None and not all_ranks:
            raise ValueError("`group` counts only with `all_ranks=True`")
        state = loader_state.save(self.dataset, self._iteration, self._shape())
        # Also before the first batch, since that state tells torch which keys to load.
        if self._has_lanes():
            state = with_fixed_keys(state)
        elif "steps" in self._batch_options:
            state.setdefault("step", with_fixed_keys(state)["step"])
        if (self._has_lanes() or self._tracks_workers()) and (all_ranks or lightning.is_saving()):
            state = gathered(state, group, self.dataset._job().ranks())
            if self._iteration.of_batches:
                self._iteration.of_batches.keep_gathered(state)
        return positions.without_needless_places(state)

    def load_state_dict(self, obj: States) -> None:
        """Makes the next iteration go on from a saved position, or from a list of all ranks'."""
        if isinstance(self.dataset, StreamingDataset):
            has_workers = self._has_own_workers() and not self._batch_options
            resumed = loader_state.load(self.dataset, obj, self._shape() if has_workers else None)
            self._iteration = Iteration(resumed=resumed)

    def _shape(self) -> Shape:
        return Shape(max(1, self.num_workers), self.batch_size, self._is_in_order())
