//! The file of bad records, each on a line of JSON with its place and its fault.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use mds_format::{Value, json};

use super::bad_record::BadRecord;
use super::field::JSON;
use super::source::{Records, Scratch};
use crate::{Error, Result};

/// Appends a record's line.
pub fn describe(records: &dyn Records, at: usize, fault: &BadRecord, out: &mut Vec<u8>) {
    let place = records.place(at);
    out.extend(br#"{"file": "#);
    json::write_readable_str(&place.0, out);
    place.1.iter().for_each(|(unit, number)| drop(write!(out, r#", "{unit}": {number}"#)));
    out.extend(br#", "error": "#);
    json::write_readable_str(&fault.to_string(), out);
    match records.text(at).map(|text| (text, std::str::from_utf8(text))) {
        Some((_, Ok(text))) => {
            out.extend(br#", "text": "#);
            json::write_readable_str(text, out);
        }
        Some((bytes, Err(_))) => {
            out.extend(br#", "base64": "#);
            let _ = json::render_value(&Value::Bytes(bytes), out);
        }
        None => {
            out.extend(br#", "values": {"#);
            let (start, mut value) = (out.len(), Vec::new());
            // As far as they can be read.
            let _ = records.fields(at, &mut Scratch::default(), &mut |key, field| {
                value.clear();
                field.encode(&JSON, true, &mut value)?;
                out.extend(if out.len() > start { &b", "[..] } else { b"" });
                json::write_readable_str(key, out);
                out.extend(b": ".iter().chain(&value));
                Ok(())
            });
            out.push(b'}');
        }
    }
    out.extend(b"}\n");
}

/// It is made when the first record is rejected.
pub struct Rejects {
    path: PathBuf,
    file: Option<File>,
    pub bytes: u64,
}

impl Rejects {
    /// Keeps the first `bytes` of an earlier run's file, or with `None` all of it.
    pub fn open(path: &Path, bytes: Option<u64>) -> Result<Self> {
        let at_path = |cause| mds_store::Error::at_path(path, cause);
        let found = path.metadata().ok().filter(|it| it.is_file()).map_or(0, |it| it.len());
        if found > 0 {
            let mut start = [0; 9];
            let read =
                File::open(path).and_then(|mut file| io::Read::read_exact(&mut file, &mut start));
            if read.is_err() || start != *br#"{"file": "# {
                return Err(Error::Input(format!(
                    "{} holds something else than rejects: pass another --rejects",
                    path.display()
                )));
            }
        }
        match bytes.filter(|&bytes| bytes < found) {
            Some(0) => fs::remove_file(path).map_err(at_path)?,
            Some(bytes) => File::options()
                .write(true)
                .open(path)
                .and_then(|it| it.set_len(bytes))
                .map_err(at_path)?,
            None => {}
        }
        Ok(Self { path: path.into(), file: None, bytes: bytes.map_or(found, |it| it.min(found)) })
    }

    pub fn add(&mut self, lines: &[u8]) -> Result<()> {
        let mut write = || {
            if self.file.is_none() {
                self.path.parent().map(fs::create_dir_all).transpose()?;
                self.file = Some(File::options().create(true).append(true).open(&self.path)?);
            }
            self.file.iter().try_for_each(|mut file| file.write_all(lines))
        };
        write().map_err(|cause| mds_store::Error::at_path(&self.path, cause))?;
        self.bytes += lines.len() as u64;
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        match self.file.as_ref().map(File::sync_data) {
            // A pipe or a terminal has no such operation.
            Some(Err(cause)) if cause.kind() != io::ErrorKind::InvalidInput => {
                Err(mds_store::Error::at_path(&self.path, cause).into())
            }
            _ => Ok(()),
        }
    }
}
