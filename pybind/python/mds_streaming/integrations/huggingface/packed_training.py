"""Training on packed rows: what the model is told of their documents, and whether it heeds that."""

from dataclasses import replace
from typing import Any

from accelerate.utils import gather_object

from mds_streaming.dataset.batching import Pack
from mds_streaming.integrations.huggingface import leaks, packing
from mds_streaming.integrations.huggingface.options import OptionsMixin


class PackingMixin(OptionsMixin):
    _attends_across_documents = False
    _has_tried_model = False

    def _pack_for_model(self, pack: Pack) -> Pack:
        if pack.layout == "shifted":
            raise ValueError("transformers' models shift the labels themselves: leave out `layout`")
        parallelism = getattr(self.accelerator, "parallelism_config", None)
        if getattr(parallelism, "cp_enabled", False) and not self._attends_across_documents:
            raise ValueError(
                "context parallelism drops the mask that keeps packed documents apart: use `pad` "
                "in place of `pack`, or pass `attend_across_documents=True` to train on each row "
                "as one text"
            )
        # Each run may have another model, from `model_init`.
        self._has_tried_model = False
        return replace(pack, layout=pack.layout or packing.layout_for(self._model_inputs))

    def _packed_for_model(self, batch: dict[str, Any]) -> dict[str, Any]:
        # Only without a cache do transformers' models keep attention within each document.
        batch["use_cache"] = False
        # A transform that calls a tokenizer makes this too, and it would replace the boundaries.
        for name in ["attention_mask", "attention_mask_offsets"]:
            batch.pop(name, None)
        if self._attends_across_documents:
            batch = packing.as_one_document(batch)
        elif self.args.n_gpu > 1:
            batch = packing.for_data_parallel(batch)
        if self.args.remove_unused_columns:
            model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
            accepted = {*self._model_inputs, *packing.taken_as_keywords(model)}
            batch = {name: value for name, value in batch.items() if name in accepted}
        # A sharded model can't be called until `train` has set it up.
        can_call = self.is_in_train or not (self.is_fsdp_enabled or self.is_deepspeed_enabled)
        if can_call and not (self._has_tried_model or self._attends_across_documents):
            self.check_documents_stay_apart(batch)
            self._has_tried_model = True
        return batch

    def check_documents_stay_apart(self, batch: dict[str, Any]) -> None:
        """Raises if the model lets packed documents see each other. `batch` is the run's first.

        Override this for a model that can't be called with a batch's tokens and boundaries alone.
        """
        # This is the model that Trainer evaluates with: sharded, but without DDP.
        model: Any = self.model

        def call(inputs: dict[str, Any]) -> Any:
            with self.compute_loss_context_manager():
                on_device: Any = self._prepare_input(inputs)
                return model(**on_device)

        rows = self._train_batch_size // max(1, self.args.n_gpu)
        is_mixed = self.accelerator.mixed_precision != "no"
        try:
            leak = leaks.Trial(model, batch, rows, call, self.args.device, is_mixed).leak()
        except Exception as error:
            raise ValueError(
                f"{type(model).__name__} failed on a trial of packed rows ({error!r}). Use `pad` "
                "in place of `pack`, or a batch size of 1, as some models need. If only the "
                "trial's inputs don't suit it, override the trainer's `check_documents_stay_apart`"
            ) from error
        # A rank that went on alone would wait for the others.
        if leak := max(gather_object([leak])) if self.is_in_train else leak:
            raise leaks.refusal(self.accelerator.unwrap_model(model), leak)
