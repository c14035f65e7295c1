//! WebDataset: members whose names agree up to the first dot make one sample.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::members::{Member, format_of_records};
use crate::formats::json::has_several_records;
use crate::formats::rows::{Content, Row};
use crate::formats::{CHUNK_BYTES, Place, Reader};
use crate::input::{
    InputFile, MAX_RECORD_BYTES, at_temp, read_limited, refuse_lfs_pointer, too_large, unreadable,
};
use crate::{Error, Result};

/// A member's key and its extension.
pub fn split_path(path: &str) -> (&str, &str) {
    let name = path.rsplit('/').next().unwrap_or_default();
    let extension = name.split_once('.').map_or("", |(_, extension)| extension);
    (path[..path.len() - extension.len()].trim_end_matches('.'), extension)
}

pub fn read_member(place: &str, member: &mut Member<'_>) -> Result<Vec<u8>> {
    let path = &member.path;
    let value = read_limited(&mut member.body, Some(member.size))
        .map_err(|cause| unreadable(place, cause))?;
    let value = value.ok_or_else(|| too_large(format_args!("{place}, {path}"), ""))?;
    refuse_lfs_pointer(&value).map_err(|cause| unreadable(&format!("{place}, {path}"), cause))?;
    if (value.len() as u64) < member.size {
        Err(Error::Input(format!("{place}: the file is cut short, inside {path}")))
    } else {
        Ok(value)
    }
}

/// Makes samples of consecutive members.
pub struct Samples {
    file: Arc<str>,
    rows: Vec<Row>,
    bytes: usize,
    count: u64,
    /// A hash of each key so far, and of its first member's extension.
    first_extensions: HashMap<u64, u64>,
}

impl Samples {
    /// `count` samples of the file came before.
    pub fn new(place: &str, count: u64) -> Self {
        Self {
            file: place.into(),
            rows: Vec::new(),
            bytes: 0,
            count,
            first_extensions: HashMap::new(),
        }
    }

    /// Refuses a member of a sample that has ended. A key may well be used again for a whole sample.
    pub fn check_sorted(&mut self, path: &str) -> Result<()> {
        let (key, extension) = split_path(path);
        if self.goes_on(key) {
            return Ok(());
        }
        let own = xxh3_64(extension.as_bytes());
        match self.first_extensions.insert(xxh3_64(key.as_bytes()), own) {
            Some(first) if first != own => Err(Error::Input(format!(
                "{}: {path} is apart from the other members of its sample: pass --unsorted",
                self.file
            ))),
            _ => Ok(()),
        }
    }

    fn goes_on(&self, key: &str) -> bool {
        self.rows.last().is_some_and(|row| row.values[0].2 == key.as_bytes())
    }

    pub fn add(
        &mut self,
        reader: &mut Reader<'_>,
        path: &str,
        value: Vec<u8>,
        end: Option<u64>,
    ) -> Result<()> {
        let (key, extension) = split_path(path);
        if !self.goes_on(key) {
            if self.bytes >= CHUNK_BYTES {
                self.emit(reader)?;
            }
            self.count += 1;
            let values = vec![("__key__".into(), Content::Text, key.into())];
            self.rows.push(Row {
                place: Place::new(self.file.clone(), vec![("sample", self.count)]),
                values,
                end,
            });
        }
        let last = self.rows.len() - 1;
        let row = &mut self.rows[last];
        if row.bytes() + value.len() > MAX_RECORD_BYTES {
            return Err(too_large(&row.place, ""));
        }
        self.bytes += path.len() + value.len();
        row.end = end;
        let extension = extension.to_lowercase();
        row.values.push((extension.clone(), Content::of_extension(&extension), value));
        Ok(())
    }

    pub fn emit(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        if let Some(first) = self.rows.first().filter(|_| self.count == self.rows.len() as u64)
            && let [_, (_, Content::Json, only)] = &first.values[..]
            && reader.options.format.is_none()
            && has_several_records(only)
        {
            return Err(Error::Input(format!(
                "{}: its JSON files hold several records each. To read those, pass --format json, and for a sample of each file, --format webdataset",
                self.file
            )));
        }
        let mut lone = self.rows.iter().filter_map(|row| {
            if let [(.., key), (kind, ..)] = &row.values[..] { Some((key, kind)) } else { None }
        });
        if let Some((key, kind)) =
            lone.find(|(_, kind)| format_of_records(&format!("member.{kind}")).is_some())
            && reader.options.format.is_none()
        {
            let key = String::from_utf8_lossy(key);
            return Err(Error::Input(format!(
                "{} holds files of different kinds, such as {key}.{kind}: choose with --format",
                self.file
            )));
        }
        self.bytes = 0;
        (reader.emit)(Box::new(std::mem::take(&mut self.rows)))
    }
}

/// Members in any order, which become samples once all are known.
pub struct Unsorted {
    /// The archive itself, if members can be read from their places in it.
    archive: Option<File>,
    /// For all others.
    copies: Option<File>,
    copied_bytes: u64,
    /// The number of each key, in the order in which they came.
    keys: HashMap<String, usize>,
    members: Vec<Kept>,
}

struct Kept {
    sample: usize,
    path: String,
    is_copied: bool,
    offset: u64,
    size: usize,
    end: Option<u64>,
}

impl Unsorted {
    pub fn new(file: &InputFile) -> Result<Self> {
        Ok(Self {
            archive: file.open_in_place()?,
            copies: None,
            copied_bytes: 0,
            keys: HashMap::new(),
            members: Vec::new(),
        })
    }

    pub fn add(&mut self, place: &str, mut member: Member<'_>) -> Result<()> {
        let in_place = member
            .offset
            .filter(|_| self.archive.is_some() && member.size <= MAX_RECORD_BYTES as u64);
        let offset = in_place.unwrap_or(self.copied_bytes);
        if in_place.is_none() {
            let value = read_member(place, &mut member)?;
            let copies = self.copies.take().map_or_else(tempfile::tempfile, Ok).map_err(at_temp)?;
            self.copies.insert(copies).write_all(&value).map_err(at_temp)?;
            self.copied_bytes += member.size;
        }
        let next_number = self.keys.len();
        let sample = *self.keys.entry(split_path(&member.path).0.into()).or_insert(next_number);
        self.members.push(Kept {
            sample,
            end: member.end(),
            path: member.path,
            is_copied: in_place.is_none(),
            offset,
            size: member.size as usize,
        });
        Ok(())
    }

    pub fn finish(mut self, reader: &mut Reader<'_>, place: &str) -> Result<()> {
        // A key that comes twice with one extension is two samples.
        let mut rounds = HashMap::<&str, usize>::new();
        let rounds = Vec::from_iter(self.members.iter().map(|member| {
            *rounds.entry(&member.path).and_modify(|round| *round += 1).or_default()
        }));
        let mut members = Vec::from_iter(rounds.into_iter().zip(std::mem::take(&mut self.members)));
        let turn = |(round, member): &(usize, Kept)| (*round, member.sample);
        let was_sorted = members.is_sorted_by_key(turn);
        members.sort_by_key(turn);
        let mut samples = Samples::new(place, 0);
        for (_, member) in members {
            let mut value = vec![0; member.size];
            let mut files = if member.is_copied { &self.copies } else { &self.archive }.iter();
            files
                .try_for_each(|file| file.read_exact_at(&mut value, member.offset))
                .map_err(|cause| unreadable(place, cause))?;
            samples.add(reader, &member.path, value, member.end.filter(|_| was_sorted))?;
        }
        samples.emit(reader)
    }
}
