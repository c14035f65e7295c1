//! Names each type and constant of release 0.1.0. cargo-semver-checks can't follow those that are
//! re-exported from another crate, so its checks for missing ones are off for this crate.

#![cfg(feature = "convert")]

use mds_writer::convert::{InputFormat, MAX_RECORD_BYTES, ReadOptions};
use mds_writer::{Error, Result};
#[expect(unused_imports, reason = "that they resolve is the test")]
use mds_writer::{
    Part, Writer, WriterOptions,
    convert::{Conversion, Observer, Opener, Progress, Report, Tokenizing},
    merge::Part as MergedPart,
};

#[test]
fn what_is_re_exported_is_used_as_released() {
    use InputFormat::*;
    let formats = [Json, Csv, Parquet, Arrow, Text, Lines, WebDataset, Image, Audio, Video, Mds];
    let parsed: Result<Vec<InputFormat>> = InputFormat::names().map(str::parse).collect();
    assert!(parsed.unwrap().starts_with(&formats));

    let error = "xml".parse::<InputFormat>().unwrap_err();
    assert!(matches!(error, Error::Input(_)));
    assert!(!matches!(error, Error::Format(_) | Error::Store(_) | Error::Closed(_)));

    let ReadOptions { format, delimiter, header_line, no_quotes, decimal_comma, .. } =
        ReadOptions::default();
    assert_eq!((format, delimiter, header_line), (None, None, None));
    assert!(!no_quotes && !decimal_comma);
    assert_eq!(MAX_RECORD_BYTES, 256 << 20);
}
