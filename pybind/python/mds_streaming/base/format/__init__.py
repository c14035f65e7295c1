"""Upstream's `streaming.base.format`."""

from mds_streaming import _lazy
from mds_streaming.formats.shards import (
    READERS,
    CSVReader,
    FileInfo,
    JSONReader,
    MDSReader,
    Reader,
    TSVReader,
    XSVReader,
    get_index_basename,
    reader_from_json,
)
from mds_streaming.writer.text_writers import CSVWriter, JSONWriter, TSVWriter, XSVWriter
from mds_streaming.writer.writer import MDSWriter

__all__ = [
    "CSVReader",
    "CSVWriter",
    "FileInfo",
    "JSONReader",
    "JSONWriter",
    "MDSReader",
    "MDSWriter",
    "Reader",
    "TSVReader",
    "TSVWriter",
    "XSVReader",
    "XSVWriter",
    "get_index_basename",
    "reader_from_json",
]

_readers = READERS

__getattr__ = _lazy.loader(__name__)
