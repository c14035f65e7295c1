"""Hugging Face's `Trainer`, and TRL's trainers."""

from mds_streaming.base.util import get_import_exception_message

try:
    import accelerate  # noqa: F401
    import transformers  # noqa: F401
except ImportError as error:
    raise ImportError(get_import_exception_message(str(error.name), "trainer")) from error
