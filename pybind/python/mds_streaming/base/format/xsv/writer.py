"""Upstream's `streaming.base.format.xsv.writer`."""

from mds_streaming.writer.text_writers import CSVWriter, TSVWriter, XSVWriter

__all__ = ["CSVWriter", "TSVWriter", "XSVWriter"]
