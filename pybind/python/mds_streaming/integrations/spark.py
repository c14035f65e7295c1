"""Writing a Spark DataFrame as a data set, one part for each partition."""

import math
import os
import posixpath
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from mds_streaming.base.util import get_import_exception_message
from mds_streaming.integrations.attempts import Attempts
from mds_streaming.storage.upload import split_out
from mds_streaming.writer.writer import MDSWriter

try:
    import pandas
    import pyarrow
    from pyspark import TaskContext
    from pyspark.sql import DataFrame, types
except ImportError as error:
    raise ImportError(get_import_exception_message(str(error.name), "spark")) from error

#: The encoding for each of Spark's types. The two small integers are unsigned, as upstream's are.
SPARK_TO_MDS: dict[types.DataType, str] = {
    types.BinaryType(): "bytes",
    types.ByteType(): "uint8",
    types.DecimalType(): "str_decimal",
    types.DoubleType(): "float64",
    types.FloatType(): "float32",
    types.IntegerType(): "int32",
    types.LongType(): "int64",
    types.ShortType(): "uint16",
    types.StringType(): "str",
    types.ArrayType(types.DoubleType()): "ndarray:float64",
    types.ArrayType(types.FloatType()): "ndarray:float32",
    types.ArrayType(types.IntegerType()): "ndarray:int32",
    types.ArrayType(types.LongType()): "ndarray:int64",
    types.ArrayType(types.ShortType()): "ndarray:int16",
}

_JSON_LEAVES = (types.BooleanType, types.FloatType, types.DoubleType, types.IntegralType)


def is_json_compatible(data_type: types.DataType) -> bool:
    """Whether a column of this type can be stored as `json`."""
    if isinstance(data_type, types.StructType):
        return all(is_json_compatible(field.dataType) for field in data_type.fields)
    if isinstance(data_type, types.MapType):
        return is_json_compatible(data_type.keyType) and is_json_compatible(data_type.valueType)
    if isinstance(data_type, types.ArrayType):
        return is_json_compatible(data_type.elementType)
    return isinstance(data_type, (*_JSON_LEAVES, types.NullType, types.StringType))


def _encoding_for(data_type: types.DataType) -> str:
    key = data_type
    if isinstance(data_type, types.DecimalType):
        key = types.DecimalType()
    elif isinstance(data_type, types.ArrayType):
        key = types.ArrayType(data_type.elementType)
    if not SPARK_TO_MDS.get(key):
        raise ValueError(f"{data_type} is not supported by dataframe_to_mds")
    return SPARK_TO_MDS[key]


def infer_dataframe_schema(
    dataframe: DataFrame, user_defined_cols: Mapping[str, str] | None = None
) -> dict[str, str] | None:
    """Each column's encoding. Given `user_defined_cols`, it checks those instead."""
    if user_defined_cols is None:
        return {field.name: _encoding_for(field.dataType) for field in dataframe.schema}
    for name, encoding in user_defined_cols.items():
        if name not in dataframe.columns:
            raise ValueError(f"{name} is not a column of input dataframe: {dataframe.columns}")
        _check_column(name, dataframe.schema[name].dataType, encoding)
    return None


def _check_column(name: str, data_type: types.DataType, encoding: str) -> None:
    unshaped = ":".join(encoding.split(":")[:2])
    if encoding == "json":
        if not is_json_compatible(data_type):
            raise ValueError(f"{name} can not be encoded by MDS JSON: it is {data_type}")
    elif encoding in ("jpeg", "pil", "pkl", "png"):
        if not isinstance(data_type, types.BinaryType):
            raise ValueError(f"Non-binary col {name} cannot encode as {encoding}")
    elif encoding in ("int8", "int16", "int") and isinstance(data_type, types.IntegralType):
        return
    elif unshaped not in SPARK_TO_MDS.values():
        raise ValueError(f"{encoding} is not supported by dataframe_to_mds")
    elif unshaped != _encoding_for(data_type):
        found = _encoding_for(data_type)
        raise ValueError(f"Mismatched types: column `{name}` holds {found}, not {encoding}")


def dataframe_to_mds(
    dataframe: DataFrame,
    merge_index: bool = True,
    mds_kwargs: Mapping[str, Any] | None = None,
    udf_iterable: Callable[..., Iterable[Mapping[str, Any]]] | None = None,
    udf_kwargs: Mapping[str, Any] | None = None,
) -> tuple[str, str]:
    """Writes each partition into a folder of its own below `out`. Gives the local and remote path.

    Args:
        dataframe: The rows.
        merge_index: Whether to join the parts under one index.
        mds_kwargs: `MDSWriter`'s arguments. `columns` is inferred unless given, and `compression`
            is `zstd`. A folder alone as `out` must be one that all executors share.
        udf_iterable: Turns a pandas DataFrame into samples. It needs `columns`.
        udf_kwargs: More arguments for that.
    """
    options = {"compression": "zstd", **(mds_kwargs or {})}
    if dataframe is None or dataframe.isEmpty():
        raise ValueError("Input dataframe is None or Empty")
    if "out" not in options:
        raise ValueError("`out` and `columns` need to be specified in `mds_kwargs`")
    if udf_iterable is None:
        inferred = infer_dataframe_schema(dataframe, options.get("columns"))
        options["columns"] = inferred or options["columns"]
    elif "columns" not in options:
        raise ValueError("If udf_iterable is specified, `mds_kwargs` must have `columns`")

    given, remote = split_out(options.pop("out"))
    local = given or tempfile.mkdtemp()
    attempts = Attempts(local, remote, options, r"\d+")
    os.makedirs(local, exist_ok=True)
    if udf_iterable:
        write = partial(
            _write_samples, local, remote, options, partial(udf_iterable, **udf_kwargs or {})
        )
        parts = dataframe.mapInPandas(write, "folder string")
    else:
        parts = dataframe.mapInArrow(partial(_write_rows, local, remote, options), "folder string")
    folders = [row.folder for row in parts.collect()]
    attempts.keep_only(folders)
    if merge_index:
        attempts.merge(folders, options.get("keep_local", True))
    return local, remote or ""


def _open_part(local: str, remote: str | None, options: dict[str, Any]) -> tuple[str, MDSWriter]:
    folder = str(TaskContext.get().taskAttemptId())
    out = (os.path.join(local, folder), posixpath.join(remote, folder) if remote else "")
    return folder, MDSWriter(out=out, **options)


def _write_rows(
    local: str, remote: str | None, options: dict[str, Any], batches: Iterable[pyarrow.RecordBatch]
) -> Iterator[pyarrow.RecordBatch]:
    folder, writer = _open_part(local, remote, options)
    floats = [name for name, encoding in writer.columns.items() if encoding.startswith("float")]
    with writer:
        for batch in batches:
            # Upstream goes through pandas, where a null float is NaN.
            filled = {name: batch[name].fill_null(math.nan) for name in floats}
            writer.write_arrow(
                pyarrow.record_batch({name: batch[name] for name in writer.columns} | filled)
            )
    yield pyarrow.record_batch({"folder": [folder]})


def _write_samples(
    local: str,
    remote: str | None,
    options: dict[str, Any],
    to_samples: Callable[[pandas.DataFrame], Iterable[Mapping[str, Any]]],
    frames: Iterable[pandas.DataFrame],
) -> Iterator[pandas.DataFrame]:
    folder, writer = _open_part(local, remote, options)
    with writer:
        for frame in frames:
            for sample in to_samples(frame):
                writer.write(sample)
    yield pandas.DataFrame({"folder": [folder]})
