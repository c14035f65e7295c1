//! Tars and zips. Their members are files of records, or else the parts of samples.

mod members;
mod samples;

use std::io::{self, Read};

use mds_store::Stat;

pub use self::members::ZIP_MARK;
use self::members::{Member, format_of_records};
use self::samples::{Samples, Unsorted, read_member, split_path};
use super::Reader;
use crate::input::{
    Body, InputFile, InputFormat, SplitsSeen, Whereabouts, is_in_split, split_of, unreadable,
};
use crate::options::ReadOptions;
use crate::{Error, Result};

/// ImageNet is a tar of tars.
const MOST_DEPTH: usize = 2;

/// A table that is larger than this is no part of a sample.
const MOST_HELD_BYTES: u64 = 16 << 20;

enum Contents {
    Unknown,
    /// The first member, until the second tells what they are.
    Held {
        path: String,
        offset: Option<u64>,
        value: Vec<u8>,
    },
    Files,
    Samples(Samples),
    Unsorted(Unsorted),
}

struct Archive<'a, 'r> {
    reader: &'a mut Reader<'r>,
    file: &'a InputFile,
    place: String,
    contents: Contents,
}

pub fn read(reader: &mut Reader<'_>, file: &InputFile, body: Body<'_>) -> Result<()> {
    let place = file.place();
    if reader.depth == MOST_DEPTH {
        return Err(Error::Input(format!(
            "{place} lies within too many archives: unpack the outer one"
        )));
    }
    let contents = match reader.options.format {
        None | Some(InputFormat::WebDataset) => Contents::Unknown,
        Some(_) => Contents::Files,
    };
    let mut archive = Archive { reader, file, place, contents };
    let options: &ReadOptions = archive.reader.options;
    let wanted = &options.splits;
    let mut splits = SplitsSeen::default();
    let mut unmatched = Vec::from_iter(wanted.iter());
    let is_named_for_split =
        file.is_of_split || wanted.iter().any(|split| is_in_split(&file.name, split));
    members::for_each(file, body, &mut |mut member| {
        // A piece that began at such a member would take in those of other splits.
        member.offset.take_if(|_| !wanted.is_empty() && !is_named_for_split);
        // The parts of a sample are named freely, so only their folder tells their split.
        let folder = &member.path[..member.path.rfind('/').map_or(0, |slash| slash + 1)];
        let path = if format_of_records(&member.path).is_some() { &member.path } else { folder };
        splits.add(path, split_of(path));
        unmatched.retain(|split| !is_in_split(path, split));
        let is_wanted = wanted.is_empty()
            || is_named_for_split
            || wanted.iter().any(|split| is_in_split(path, split));
        if is_wanted { archive.add(member) } else { Ok(()) }
    })?;
    match unmatched.first() {
        None if wanted.is_empty() => splits.check_not_several(&archive.place)?,
        Some(split)
            if !is_named_for_split
                && (splits.is_empty()
                    || archive.reader.input.is_one_file
                    || splits.variants_of(split).next().is_some()) =>
        {
            return Err(splits.missing(&archive.place, split));
        }
        _ => {}
    }
    archive.decide(None)?;
    match archive.contents {
        Contents::Samples(mut samples) => samples.emit(archive.reader),
        Contents::Unsorted(members) => members.finish(archive.reader, &archive.place),
        _ => Ok(()),
    }
}

/// Reads some of a tar's samples, whose members are known to be together. `before` came earlier.
pub fn read_samples(
    reader: &mut Reader<'_>,
    file: &InputFile,
    bytes: impl Read,
    before: u64,
) -> Result<()> {
    let place = file.place();
    let tar_end = io::repeat(0).take(1024);
    let body = Body::new(bytes.chain(tar_end), true).map_err(|cause| unreadable(&place, cause))?;
    let mut samples = Samples::new(&place, before);
    members::for_each(file, body, &mut |mut member| {
        let value = read_member(&place, &mut member)?;
        samples.add(reader, &member.path, value, None)
    })?;
    samples.emit(reader)
}

impl Archive<'_, '_> {
    fn may_be_records(&self, path: &str) -> bool {
        self.reader.options.format.is_none() && format_of_records(path).is_some()
    }

    fn add(&mut self, mut member: Member<'_>) -> Result<()> {
        self.decide(Some(&member.path))?;
        if matches!(self.contents, Contents::Unknown)
            && member.size > MOST_HELD_BYTES
            && self.may_be_records(&member.path)
        {
            self.contents = Contents::Files;
        }
        match &mut self.contents {
            Contents::Unknown | Contents::Held { .. } => {
                let value = read_member(&self.place, &mut member)?;
                self.contents = Contents::Held { path: member.path, offset: member.offset, value };
                Ok(())
            }
            Contents::Files => self.read_records(member),
            Contents::Samples(samples) => {
                samples.check_sorted(&member.path)?;
                let value = read_member(&self.place, &mut member)?;
                samples.add(self.reader, &member.path, value, member.end())
            }
            Contents::Unsorted(members) => members.add(&self.place, member),
        }
    }

    /// Settles what the members are, by the one that is held and the path of the next.
    fn decide(&mut self, second: Option<&str>) -> Result<()> {
        let Contents::Held { path, offset, value } = &mut self.contents else { return Ok(()) };
        let path = std::mem::take(path);
        let offset = *offset;
        let value = std::mem::take(value);
        let are_together = second.is_some_and(|second| split_path(second).0 == split_path(&path).0);
        self.contents = if !are_together && self.may_be_records(&path) {
            Contents::Files
        } else if are_together && !self.reader.options.is_unsorted {
            Contents::Samples(Samples::new(&self.place, 0))
        } else {
            Contents::Unsorted(Unsorted::new(self.file)?)
        };
        self.add(Member { path, size: value.len() as u64, offset, body: &mut &value[..] })
    }

    fn read_records(&mut self, member: Member<'_>) -> Result<()> {
        let place = format!("{}, {}", self.place, member.path);
        let named = InputFormat::of_name(&member.path);
        let format = match self.reader.options.format {
            Some(given)
                if named.is_some_and(|named| {
                    named != given.as_named() && named != InputFormat::WebDataset
                }) =>
            {
                log::warn!("{place} is left out");
                return Ok(());
            }
            Some(given) => Some(given),
            None => format_of_records(&member.path),
        };
        if format.is_none() {
            return Err(Error::Input(format!(
                "{} holds files of different kinds, such as {}: choose with --format",
                self.place, member.path
            )));
        }
        let file = InputFile::new(Whereabouts::Member(place.clone()), member.path, Stat::default());
        let body = Body::new(member.body, true).map_err(|cause| unreadable(&place, cause))?;
        self.reader.depth += 1;
        let read = self.reader.read_body(&file, body, format);
        self.reader.depth -= 1;
        read
    }
}
