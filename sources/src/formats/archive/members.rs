//! The files in a tar or a zip, one after the other.

use std::io::{self, BufReader, Read};

use crate::input::{Body, InputFile, InputFormat, extension, is_about_data, seekable, unreadable};
use crate::{Error, Result};

pub const ZIP_MARK: &[u8] = b"PK\x03\x04";

pub struct Member<'a> {
    pub path: String,
    pub size: u64,
    /// Where its bytes are in the archive's own file, if they stand there as they are.
    pub offset: Option<u64>,
    pub body: &'a mut dyn Read,
}

impl Member<'_> {
    /// Where the next member's header is in the archive's own file.
    pub fn end(&self) -> Option<u64> {
        self.offset.map(|offset| (offset + self.size).next_multiple_of(512))
    }
}

/// The format of a member that can only hold records. A plain `.json` is mostly one sample's.
pub fn format_of_records(path: &str) -> Option<InputFormat> {
    use InputFormat::{Arrow, Csv, Json, Parquet, WebDataset};
    let is_plain_json =
        extension(path).as_deref() == Some("json") && path.to_lowercase().ends_with("json");
    InputFormat::of_name(path).filter(|format| {
        matches!(format, Arrow | Csv | Json | Parquet | WebDataset) && !is_plain_json
    })
}

/// Calls `take` with each file that may be data.
pub fn for_each(
    file: &InputFile,
    body: Body<'_>,
    take: &mut dyn FnMut(Member<'_>) -> Result<()>,
) -> Result<()> {
    let place = file.place();
    let mut take_if_data = |mut member: Member<'_>| {
        member.path = member.path.trim_start_matches("./").into();
        let name = member.path.rsplit('/').next().unwrap_or_default();
        if name.starts_with('.') {
            return Ok(());
        }
        // A sample's key may be `state` or `license`, but hardly in capitals.
        let is_notice = is_about_data(name) && name.starts_with(|c: char| c.is_ascii_uppercase());
        if is_notice || !name.contains('.') {
            let reason = if name.contains('.') { "is about the data" } else { "has no extension" };
            log::warn!("{place}: {} {reason}, so it is left out", member.path);
            return Ok(());
        }
        take(member)
    };
    if body.start().starts_with(ZIP_MARK) {
        in_zip(file, body, &mut take_if_data)
    } else {
        in_tar(&place, body, &mut take_if_data)
    }
}

fn in_zip(
    file: &InputFile,
    body: Body<'_>,
    take: &mut dyn FnMut(Member<'_>) -> Result<()>,
) -> Result<()> {
    let place = file.place();
    let failed = |cause: zip::result::ZipError| Error::Input(format!("{place}: {cause}"));
    let mut archive =
        zip::ZipArchive::new(BufReader::new(seekable(file, body)?)).map_err(|cause| {
            Error::Input(format!("{place}: this ZIP archive is damaged or cut short: {cause}"))
        })?;
    if ["[Content_Types].xml", "mimetype"].iter().any(|name| archive.index_for_name(name).is_some())
    {
        return Err(Error::Input(format!(
            "{place}: this ZIP archive is a spreadsheet or a document: save it as CSV, or as text"
        )));
    }
    for number in 0..archive.len() {
        let mut entry = archive.by_index(number).map_err(failed)?;
        let path = entry.name().map_err(failed)?.into_owned();
        if entry.is_symlink() {
            return Err(Error::Input(format!(
                "{place}: {path} is a link: make the zip without --symlinks"
            )));
        }
        if !entry.is_dir() {
            take(Member { path, size: entry.size(), offset: None, body: &mut entry })?;
        }
    }
    Ok(())
}

fn in_tar(
    place: &str,
    body: Body<'_>,
    take: &mut dyn FnMut(Member<'_>) -> Result<()>,
) -> Result<()> {
    let failed = |cause| unreadable(place, cause);
    let is_as_stored = !body.is_decompressed;
    let mut archive = tar::Archive::new(BufReader::with_capacity(1 << 18, body));
    for entry in archive.entries().map_err(failed)? {
        let mut entry = entry.map_err(failed)?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let kind = entry.header().entry_type();
        if kind.is_dir() || kind.is_pax_global_extensions() {
            continue;
        }
        if (kind.is_hard_link() || kind.is_symlink())
            && !path.rsplit('/').next().is_some_and(|name| name.starts_with('.'))
        {
            return Err(Error::Input(format!(
                "{place}: {path} is a link: make the tar with --dereference --hard-dereference"
            )));
        }
        // The library fills the holes of GNU's own kind, but takes pax's map of them for data.
        let mut notes = entry.pax_extensions().map_err(failed)?.into_iter().flatten().flatten();
        if notes.any(|note| note.key_bytes().starts_with(b"GNU.sparse.")) {
            return Err(Error::Input(format!(
                "{place}: {path} is a sparse file in the pax format: unpack the tar, and make it again without sparse files, or in GNU's format"
            )));
        }
        if kind.as_byte() == b'M' {
            return Err(Error::Input(format!(
                "{place}: {path} begins in another volume: unpack the tar, and make it again as one volume"
            )));
        }
        let offset = (is_as_stored && kind.is_file()).then(|| entry.raw_file_position());
        take(Member { path, size: entry.size(), offset, body: &mut entry })?;
    }
    // The library stops at the first of the two empty blocks that end a tar, and also where there is none.
    let mut rest = Zeros(0);
    io::copy(&mut archive.into_inner(), &mut rest).map_err(failed)?;
    if rest.0 == 0 {
        return Err(Error::Input(format!("{place}: the file is cut short: it lacks a tar's end")));
    }
    Ok(())
}

/// Counts the padding after a tar's end.
struct Zeros(usize);

impl io::Write for Zeros {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.iter().any(|&byte| byte != 0) {
            return Err(io::Error::other(
                "more follows the tar's end: name joined tars one by one",
            ));
        }
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
