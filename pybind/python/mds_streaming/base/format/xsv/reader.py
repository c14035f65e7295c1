"""Upstream's `streaming.base.format.xsv.reader`."""

from mds_streaming.formats.shards import CSVReader, TSVReader, XSVReader

__all__ = ["CSVReader", "TSVReader", "XSVReader"]
