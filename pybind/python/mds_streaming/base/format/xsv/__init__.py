"""Upstream's `streaming.base.format.xsv`."""

from mds_streaming import _lazy
from mds_streaming.formats.shards import CSVReader, TSVReader, XSVReader
from mds_streaming.writer.text_writers import CSVWriter, TSVWriter, XSVWriter

__all__ = ["CSVReader", "CSVWriter", "TSVReader", "TSVWriter", "XSVReader", "XSVWriter"]

__getattr__ = _lazy.loader(__name__)
