"""Hugging Face's `Trainer` for our data sets, under its documented path."""

from mds_streaming.integrations.huggingface.trainer import StreamingTrainer, StreamingTrainerMixin

__all__ = ["StreamingTrainer", "StreamingTrainerMixin"]
