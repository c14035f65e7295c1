"""The options of `batches` that a trainer was given, and who makes its batches because of them."""

import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from transformers import Trainer

from mds_streaming.dataset import hooks
from mds_streaming.loader import batch_options

if TYPE_CHECKING:
    _Base = Trainer
else:
    _Base = object

#: The options that say how a batch's arrays are made.
FOR_ARRAYS = {"dtypes", "flat", "pack", "pad", "pinned_buffers", "tensors"}


class OptionsMixin(_Base):
    _batch_options: Mapping[str, Any] = {}
    _loader_options: dict[str, Any]
    _has_collator = False

    def _take_options(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Takes ours out of the arguments of `__init__`."""
        self._batch_options = batch_options.take(kwargs, batch_options.OF_THE_PIPELINE)
        if hooks.has_stream_transforms(self._given("train_dataset", args, kwargs)):
            self._batch_options = {"transforms": {}, **self._batch_options}
        of_loader = self._loader_options = batch_options.take(kwargs, batch_options.OF_ANY_LOADER)
        if "steps" in self._batch_options:
            raise ValueError("a trainer counts its own steps: set `max_steps`, and not `steps`")
        has_collator = self._given("data_collator", args, kwargs) is not None
        self._has_collator = has_collator or "collate_fn" in of_loader
        if self._has_collator and "pack" in self._batch_options:
            raise ValueError("`pack` makes a batch's arrays itself, so it takes no `data_collator`")
        if "collate_fn" in of_loader:
            if has_collator:
                raise ValueError("`collate_fn` and `data_collator` are the same: give only one")
            kwargs["data_collator"] = of_loader.pop("collate_fn")

    def _given(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """One argument of the trainer's `__init__`. TRL's trainers have them in other orders."""
        names = list(inspect.signature(super().__init__).parameters)
        if name not in names:
            _, *names = inspect.signature(Trainer.__init__).parameters
        return kwargs.get(name, dict(zip(names, args, strict=False)).get(name))

    def _is_trl(self, *names: str) -> bool:
        """Whether this is one of these trainers of TRL, or without names any of them."""
        kinds = [kind for kind in type(self).__mro__ if kind.__module__.startswith("trl.")]
        return any(not names or kind.__name__ in names for kind in kinds)

    @property
    def _collates_in_rust(self) -> bool:
        if self._has_collator:
            return False
        # TRL's trainers bring a collator, which is only replaced by an option that contradicts it.
        options = self._batch_options.keys()
        return bool(options & FOR_ARRAYS if self._is_trl() else options)

    @property
    def _workers(self) -> dict[str, Any]:
        """Trainer's workers, as a DataLoader takes them."""
        count = self.args.dataloader_num_workers
        # transformers 5 has this argument.
        context = getattr(self.args, "dataloader_multiprocessing_context", None)
        context = self._loader_options.get("multiprocessing_context", context)
        return {"num_workers": count, "multiprocessing_context": context}

    @cached_property
    def _model_inputs(self) -> list[str]:
        """What the model takes. TRL's own list is of the columns that its collator takes."""
        self._set_signature_columns_if_needed()
        of_subclass: Any = self._signature_columns
        self._signature_columns = None
        Trainer._set_signature_columns_if_needed(self)
        of_model: Any = self._signature_columns
        self._signature_columns = of_subclass
        return [*of_model, *of_subclass]
