//! The tags of EXIF data, which is laid out as a TIFF file is, and the orientation in it or in XMP.

use memchr::memmem;

const ORIENTATION: u32 = 0x0112;
const LONG: u32 = 4;

/// A tag of the first directory that has one number.
pub(super) struct Entry {
    /// Where the number's lowest byte is.
    pub low_byte: usize,
    pub number: u32,
}

pub(super) fn find(tiff: &[u8], tag: u32) -> Option<Entry> {
    let is_little_endian = match tiff {
        [b'I', b'I', 42, 0, ..] => true,
        [b'M', b'M', 0, 42, ..] => false,
        _ => return None,
    };
    let number = |at: usize, length: usize| {
        let bytes = tiff.get(at..)?.get(..length)?.iter();
        let push = |number: u32, &byte: &u8| number << 8 | u32::from(byte);
        Some(if is_little_endian { bytes.rev().fold(0, push) } else { bytes.fold(0, push) })
    };
    let directory = number(4, 4)? as usize;
    let mut entries = (0..number(directory, 2)? as usize).map(|entry| directory + 2 + 12 * entry);
    let entry = entries.find(|&entry| number(entry, 2) == Some(tag))?;
    let length = if number(entry + 2, 2)? == LONG { 4 } else { 2 };
    let low_byte = entry + 8 + if is_little_endian { 0 } else { length - 1 };
    Some(Entry { low_byte, number: number(entry + 8, length)? })
}

/// As in Pillow, XMP counts only if EXIF has no such tag, not even an invalid one.
pub(super) fn orientation(exif: Option<&[u8]>, xmp: Option<&[u8]>) -> Option<u32> {
    let tiff = exif.map(|exif| exif.strip_prefix(b"Exif\0\0").unwrap_or(exif));
    let entry = tiff.and_then(|tiff| find(tiff, ORIENTATION));
    entry.map(|entry| entry.number).or_else(|| orientation_in_xmp(xmp?))
}

fn orientation_in_xmp(xmp: &[u8]) -> Option<u32> {
    const NAME: &[u8] = b"tiff:Orientation";
    memmem::find_iter(xmp, NAME).find_map(|at| match xmp[at + NAME.len()..] {
        [b'=', b'"', digit, ..] | [b'>', digit, ..] => char::from(digit).to_digit(10),
        _ => None,
    })
}
