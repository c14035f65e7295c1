//! WebDataset: consecutive members whose names agree up to the first dot make one sample.

use std::io::{self, BufReader};
use std::sync::Arc;

use super::rows::{Content, Row, read_limited};
use super::{CHUNK_BYTES, MAX_RECORD_BYTES, Place, Reader, too_large};
use crate::input::{Body, unreadable};
use crate::{Error, Result};

pub fn read(reader: &mut Reader<'_>, place: &str, body: Body) -> Result<()> {
    let file = Arc::<str>::from(place);
    let failed = |cause| unreadable(place, cause);
    let mut archive = tar::Archive::new(BufReader::with_capacity(1 << 18, body));
    let mut rows = Vec::<Row>::new();
    let mut bytes = 0;
    let mut samples = 0;
    for entry in archive.entries().map_err(failed)? {
        let entry = entry.map_err(failed)?;
        let path = entry.path_bytes().into_owned();
        let kind = entry.header().entry_type();
        let size = entry.size();
        let path = String::from_utf8_lossy(&path);
        let path = path.trim_start_matches("./");
        let name = path.rsplit('/').next().unwrap_or_default();
        if kind.is_dir() || kind.is_pax_global_extensions() || name.starts_with('.') {
            continue;
        }
        if kind.is_hard_link() || kind.is_symlink() {
            return Err(Error::Input(format!(
                "{place}: {path} is a link: make the tar with --dereference --hard-dereference"
            )));
        }
        let Some((_, extension)) = name.split_once('.') else {
            log::warn!("{place}: {path} has no extension, so it is left out");
            continue;
        };
        let key = &path[..path.len() - extension.len() - 1];
        let mut row = match rows.pop_if(|row| row.values[0].2 == key.as_bytes()) {
            Some(row) => row,
            None => {
                if bytes >= CHUNK_BYTES {
                    (reader.emit)(Box::new(std::mem::take(&mut rows)))?;
                    bytes = 0;
                }
                samples += 1;
                let values = vec![("__key__".into(), Content::Text, key.into())];
                Row { place: Place::new(file.clone(), vec![("sample", samples)]), values }
            }
        };
        let value = read_limited(entry, Some(size)).map_err(failed)?;
        let value = value
            .filter(|value| row.bytes() + value.len() <= MAX_RECORD_BYTES)
            .ok_or_else(|| too_large(&row.place, ""))?;
        if (value.len() as u64) < size {
            return Err(Error::Input(format!("{place}: the file is cut short, inside {path}")));
        }
        let extension = extension.to_lowercase();
        let content = match extension.rsplit('.').next() {
            Some("txt" | "text" | "transcript") => Content::Text,
            Some("json") => Content::Json,
            Some("cls" | "cls2" | "index" | "inx" | "id") => Content::Cell,
            _ => Content::Bytes,
        };
        bytes += path.len() + value.len();
        row.values.push((extension, content, value));
        rows.push(row);
    }
    // The library stops at the first of the two empty blocks that end a tar, and also where there is none.
    let mut rest = Zeros(0);
    io::copy(&mut archive.into_inner(), &mut rest).map_err(failed)?;
    if rest.0 == 0 {
        return Err(Error::Input(format!("{place}: the file is cut short: it lacks a tar's end")));
    }
    (reader.emit)(Box::new(rows))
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
