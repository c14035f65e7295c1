"""Upstream's `streaming.base.format.xsv.reader`."""

from mds_streaming.shards import CSVReader, TSVReader, XSVReader

__all__ = ["CSVReader", "TSVReader", "XSVReader"]
