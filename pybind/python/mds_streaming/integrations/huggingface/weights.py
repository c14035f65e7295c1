"""Loading checkpoints whose weights have other names than the model's."""

from typing import Any

from transformers import PreTrainedModel, Trainer


class WeightsMixin(Trainer):
    """transformers saves some models, such as Qwen2.5-VL, under their weights' earlier names.
    Trainer loads them by the present ones, and so would go on from the untrained weights."""

    _loading: tuple[Any, Any]

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        self._loading = resume_from_checkpoint, self.model if model is None else model
        super()._load_from_checkpoint(resume_from_checkpoint, model)

    def _load_best_model(self) -> None:
        self._loading = self.state.best_model_checkpoint, self.model
        super()._load_best_model()

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        checkpoint, model = self._loading
        is_renamed = load_result.missing_keys and load_result.unexpected_keys
        if not (is_renamed and isinstance(model, PreTrainedModel)):
            return super()._issue_warnings_after_load(load_result)
        types = {own.dtype for own in model.parameters() if own.is_floating_point()}
        widest = max(types, key=lambda own: own.itemsize)
        loaded: Any = type(model).from_pretrained(
            checkpoint, torch_dtype=widest, output_loading_info=True
        )
        saved, report = loaded
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"{checkpoint} is of another model, since it lacks {missing[:3]}")
        model.load_state_dict(saved.state_dict())
