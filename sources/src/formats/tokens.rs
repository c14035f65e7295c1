//! Tokens that are already made: flat files, and numpy's arrays.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use mds_format::{Array, Column, DType, Value};

use super::{CHUNK_BYTES, MAX_RECORD_BYTES, Place, Reader, Records, Scratch, Visit, too_large};
use crate::bad_record::BadRecord;
use crate::field::Field;
use crate::input::{Body, unreadable};
use crate::{Error, Result};

pub const NPY_MARK: &[u8] = b"\x93NUMPY";

/// The tokens in each record of a flat file. They are joined again, so any number would do.
const PIECE: usize = 1 << 16;

/// Arrays of one type, end to end.
#[derive(Clone)]
pub struct Arrays {
    file: Arc<str>,
    /// What a record is called, and how many came before.
    pub first: (&'static str, u64),
    pub column: Column,
    dtype: DType,
    /// Each array's axes after the first.
    inner_shape: Vec<usize>,
    data: Vec<u8>,
    ends: Vec<usize>,
}

impl Arrays {
    /// With no `shape`, each has one axis, of its own length.
    pub fn new(place: &str, noun: &'static str, dtype: DType, shape: &[usize]) -> Result<Self> {
        let axes = Vec::from_iter(shape.iter().map(usize::to_string)).join(",");
        let encoding = format!("ndarray:{dtype}:{axes}");
        let column = Column::new(
            if dtype.is_float() { "values" } else { "tokens" },
            encoding.trim_end_matches(':'),
        );
        Ok(Self {
            file: place.into(),
            first: (noun, 0),
            column: column.map_err(|cause| Error::Input(format!("{place}: {cause}")))?,
            dtype,
            inner_shape: shape.iter().skip(1).copied().collect(),
            data: Vec::new(),
            ends: Vec::new(),
        })
    }

    /// Reads an array of at most so many numbers, and tells whether it had them all.
    fn add(&mut self, reader: &mut Reader<'_>, body: &mut impl Read, numbers: u64) -> Result<bool> {
        let wanted = numbers.saturating_mul(self.dtype.size() as u64);
        if wanted > MAX_RECORD_BYTES as u64 {
            return Err(too_large(self.place(self.len()), ""));
        }
        if self.data.len() >= CHUNK_BYTES {
            self.emit(reader)?;
        }
        let count = body
            .take(wanted)
            .read_to_end(&mut self.data)
            .map_err(|cause| unreadable(&self.file, cause))?;
        if !count.is_multiple_of(self.dtype.size()) {
            return Err(Error::Input(format!(
                "{} ends within a number: it is cut short, or its type isn't {}",
                self.file, self.dtype
            )));
        }
        self.ends.extend((count > 0).then_some(self.data.len()));
        Ok(count as u64 == wanted)
    }

    fn emit(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let data = std::mem::take(&mut self.data);
        let ends = std::mem::take(&mut self.ends);
        let full = Self { data, ends, ..self.clone() };
        self.first.1 += full.len() as u64;
        (reader.emit)(Box::new(full))
    }

    /// Reads arrays of these lengths, which must be all that the file has.
    pub fn read_all(
        mut self,
        reader: &mut Reader<'_>,
        body: Body<'_>,
        lengths: impl Iterator<Item = Result<u64>>,
    ) -> Result<()> {
        let mut body = BufReader::with_capacity(1 << 16, body);
        for length in lengths {
            if !self.add(reader, &mut body, length?)? {
                return Err(Error::Input(format!("{}: the file is cut short", self.file)));
            }
        }
        match body.read(&mut [0]).map_err(|cause| unreadable(&self.file, cause))? {
            0 => self.emit(reader),
            _ => Err(Error::Input(format!(
                "{} has more bytes than its header or its index tells of",
                self.file
            ))),
        }
    }
}

impl Records for Arrays {
    fn len(&self) -> usize {
        self.ends.len()
    }

    fn bytes(&self) -> usize {
        self.data.len()
    }

    fn place(&self, at: usize) -> Place {
        let (noun, before) = self.first;
        Place::new(self.file.clone(), vec![(noun, before + at as u64 + 1)])
    }

    fn fields(&self, at: usize, scratch: &mut Scratch, visit: Visit<'_>) -> Result<(), BadRecord> {
        let data =
            &self.data[at.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[at]];
        let rows = data.len() / self.dtype.size() / self.inner_shape.iter().product::<usize>();
        let shape = [&[rows], &self.inner_shape[..]].concat();
        scratch.bytes.clear();
        self.column
            .encode(&Value::Array(Array::new(self.dtype, &shape, data)?), &mut scratch.bytes)?;
        visit(self.column.name(), Field::Typed(&self.column, &scratch.bytes))
    }
}

fn check_packed(reader: &Reader<'_>, place: &str) -> Result<()> {
    if reader.input.is_packed {
        Ok(())
    } else {
        Err(Error::Input(format!(
            "{place} is one long row of tokens: pass --concat-tokens with the length of a sample, and no --no-wrap"
        )))
    }
}

pub fn read_flat(reader: &mut Reader<'_>, place: &str, mut body: Body<'_>) -> Result<()> {
    let dtype = reader.options.bin_type.ok_or_else(|| {
        Error::Input(format!(
            "{place} has no .idx file beside it. If it is bare tokens, give their type and a sample's length, like --bin-type uint16 --concat-tokens 1024"
        ))
    })?;
    check_packed(reader, place)?;
    let mut arrays = Arrays::new(place, "piece", dtype, &[])?;
    while arrays.add(reader, &mut body, PIECE as u64)? {}
    arrays.emit(reader)
}

pub fn next<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

pub fn read_npy(reader: &mut Reader<'_>, place: &str, mut body: Body<'_>) -> Result<()> {
    let (dtype, shape) = npy_header(&mut body).map_err(|cause| unreadable(place, cause))?;
    match shape[..] {
        [tokens] => {
            check_packed(reader, place)?;
            let lengths =
                (0..tokens).step_by(PIECE).map(|start| Ok((tokens - start).min(PIECE) as u64));
            Arrays::new(place, "piece", dtype, &[])?.read_all(reader, body, lengths)
        }
        [rows, ref row @ ..] => {
            let arrays = Arrays::new(place, "row", dtype, row)?;
            arrays.read_all(
                reader,
                body,
                (0..rows).map(|_| Ok(row.iter().product::<usize>() as u64)),
            )
        }
        [] => Err(Error::Input(format!("{place} holds a single number"))),
    }
}

/// The header is a Python dictionary: `{'descr': '<u2', 'fortran_order': False, 'shape': (4, 8), }`.
fn npy_header(body: &mut Body<'_>) -> io::Result<(DType, Vec<usize>)> {
    let refused = |cause: &str| io::Error::other(cause.to_owned());
    let length = match next::<8>(body)? {
        [mark @ .., 1, _] if mark == NPY_MARK => u16::from_le_bytes(next(body)?).into(),
        [mark @ .., 2 | 3, _] if mark == NPY_MARK => u32::from_le_bytes(next(body)?),
        _ => return Err(refused("this is no array that numpy has saved")),
    };
    let mut header = String::new();
    body.take(length.min(1 << 16).into()).read_to_string(&mut header)?;
    header.retain(|c| !c.is_whitespace());
    let between = |start: &str, end: char| Some(header.split_once(start)?.1.split_once(end)?.0);
    let dtype = between("'descr':'", '\'').and_then(|code| {
        let (kind, bytes) = match code.strip_prefix(['<', '|'])?.split_at_checked(1)? {
            ("i", bytes) => ("int", bytes),
            ("u", bytes) => ("uint", bytes),
            ("f", bytes) => ("float", bytes),
            _ => return None,
        };
        format!("{kind}{}", u32::from(bytes.parse::<u8>().ok()?) * 8).parse().ok()
    });
    let dtype = dtype.ok_or_else(|| {
        refused("its type is no little-endian integer or float: save it as one, with `astype`")
    })?;
    let shape: Option<Vec<usize>> = between("'shape':(", ')')
        .and_then(|axes| axes.split_terminator(',').map(|axis| axis.parse().ok()).collect());
    let shape = shape.ok_or_else(|| refused("its header has no shape"))?;
    if shape.len() > 1 && !header.contains("'fortran_order':False") {
        return Err(refused("it is in Fortran's order: save `numpy.ascontiguousarray` of it"));
    }
    Ok((dtype, shape))
}
