"""What a worker process sends back to the trainer, besides text, bytes and arrays."""

import io
import pickle
import sys
import traceback
from contextlib import suppress
from typing import Any

from mds_streaming.transforms.call import never_skipped


class WorkerTraceback(Exception):
    """The cause of a worker's exception, since a traceback can't be pickled."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """torch's own way is ten times slower, and sends all of the memory that a view is of."""
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor:
            # Not every tensor can be an array.
            with suppress(TypeError, RuntimeError):
                return _as_tensor, (value.numpy(),)
        return NotImplemented


def _as_tensor(array: Any) -> Any:
    return sys.modules["torch"].from_numpy(array)


def pickle_result(value: Any) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    except Exception as error:
        message = (
            f"a function gave a {type(value).__name__} that can't leave its worker process "
            f"({error}): give what can be pickled, or pass `num_workers=0`"
        )
        raise never_skipped(TypeError(message)) from error
    return file.getvalue()


class _Rebuilt:
    """Unpickles as an exception, without a call of its constructor, whose arguments are unknown."""

    def __init__(self, *parts: Any) -> None:
        self._parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, self._parts


def _rebuild(kind: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error: BaseException = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


class _WithTraceback(_Rebuilt):
    def __reduce__(self) -> tuple[Any, ...]:
        return _with_traceback, self._parts


def _with_traceback(error: BaseException, text: str) -> BaseException:
    error.__cause__ = WorkerTraceback(f"in a worker process:\n{text}")
    return error


def pickle_exception(error: BaseException) -> bytes:
    """As much of it as the trainer can load: at worst its message, and the nearest base class."""
    text = "".join(traceback.format_exception(error))
    marks = {name: value for name, value in vars(error).items() if name.startswith("_mds_")}
    kinds = [kind for kind in type(error).__mro__ if issubclass(kind, BaseException)]
    candidates = [error, _Rebuilt(type(error), error.args, vars(error))]
    candidates += [
        _Rebuilt(kind, args, marks) for kind in kinds for args in [error.args, (str(error),)]
    ]
    for candidate in candidates:
        with suppress(Exception):
            pickled = pickle.dumps(_WithTraceback(candidate, text))
            # A constructor that makes a message of its arguments would do so twice.
            if str(pickle.loads(pickled)) == str(error):
                return pickled
    return pickle.dumps(_WithTraceback(RuntimeError(text), text))
