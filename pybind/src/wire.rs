//! How a row's values travel between the trainer's process and a worker's.
//!
//! Both ends are this module, on one machine. So the format has no version, and it trusts its input.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use mds_format::Column;
use mds_reader::transform::{BFloat16Array, Cell, Foreign, List, Named, Numbers};

use crate::cells::Pickled;

const STORED: u64 = 0;
const STORED_AS_TEXT: u64 = 1;
const NUMBERS: u64 = 2;
const TEXT: u64 = 3;
const BYTES: u64 = 4;
const PICKLED: u64 = 5;
const BFLOAT16: u64 = 6;
const LIST: u64 = 7;

/// One end of a socket pair.
pub struct Wire {
    input: BufReader<UnixStream>,
    output: BufWriter<UnixStream>,
}

impl Wire {
    /// Over copies of a descriptor, which the calling Python code has open.
    pub fn over(descriptor: RawFd) -> io::Result<Self> {
        // SAFETY: it is open during this call, and only borrowed for that long.
        #[allow(unsafe_code)]
        let owned = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?;
        let stream = UnixStream::from(owned);
        Ok(Self { input: BufReader::new(stream.try_clone()?), output: BufWriter::new(stream) })
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }

    pub fn put_numbers(&mut self, numbers: &[u64]) -> io::Result<()> {
        numbers.iter().try_for_each(|number| self.output.write_all(&number.to_ne_bytes()))
    }

    pub fn number(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.input.read_exact(&mut bytes)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    pub fn put_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.put_numbers(&[bytes.len() as u64])?;
        self.output.write_all(bytes)
    }

    pub fn bytes(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.number()? as usize];
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn text(&mut self) -> io::Result<String> {
        String::from_utf8(self.bytes()?).map_err(io::Error::other)
    }

    fn put_shape(&mut self, shape: &[usize]) -> io::Result<()> {
        self.put_numbers(&[shape.len() as u64])?;
        shape.iter().try_for_each(|&length| self.put_numbers(&[length as u64]))
    }

    fn shape(&mut self) -> io::Result<Vec<usize>> {
        (0..self.number()?).map(|_| Ok(self.number()? as usize)).collect()
    }

    /// No value may be a deferred image, or a Python object that isn't pickled.
    pub fn put_values(&mut self, values: &Named<'_>) -> io::Result<()> {
        self.put_numbers(&[values.len() as u64])?;
        values.iter().try_for_each(|(name, cell)| {
            self.put_bytes(name.as_bytes())?;
            self.put_cell(cell)
        })
    }

    pub fn values(&mut self) -> io::Result<Named<'static>> {
        (0..self.number()?).map(|_| Ok((self.text()?, self.cell()?))).collect()
    }

    fn put_cell(&mut self, cell: &Cell<'_>) -> io::Result<()> {
        if let Some((column, bytes)) = cell.stored() {
            let (name, encoding) = (column.name(), column.encoding_name());
            let is_binary = *column == Column::with_size(name, encoding, column.size());
            let kind = if is_binary { STORED } else { STORED_AS_TEXT };
            self.put_numbers(&[kind, column.size().unwrap_or(0).into()])?;
            let parts = [name.as_bytes(), encoding.as_bytes(), bytes];
            return parts.into_iter().try_for_each(|part| self.put_bytes(part));
        }
        if let Some(List { items, .. }) = List::of(cell) {
            self.put_numbers(&[LIST, items.len() as u64])?;
            return items.iter().try_for_each(|item| self.put_cell(item));
        }
        if let Some(array) = BFloat16Array::of(cell) {
            self.put_numbers(&[BFLOAT16])?;
            self.put_shape(&array.shape)?;
            return self.put_bytes(&array.bytes);
        }
        let (kind, bytes) = match (cell, Pickled::of(cell)) {
            (Cell::Numbers(Numbers { dtype, shape, bytes }), _) => {
                self.put_numbers(&[NUMBERS])?;
                self.put_shape(shape)?;
                self.put_bytes(dtype.name().as_bytes())?;
                return self.put_bytes(bytes);
            }
            (Cell::Text(text), _) => (TEXT, text.as_bytes()),
            (Cell::Bytes(bytes), _) => (BYTES, &bytes[..]),
            (_, Some(Pickled(bytes))) => (PICKLED, &bytes[..]),
            _ => return Err(io::Error::other(format!("{} can't be sent", cell.kind()))),
        };
        self.put_numbers(&[kind])?;
        self.put_bytes(bytes)
    }

    fn cell(&mut self) -> io::Result<Cell<'static>> {
        Ok(match self.number()? {
            kind @ (STORED | STORED_AS_TEXT) => {
                let (size, name, encoding) = (self.number()? as u32, self.text()?, self.text()?);
                let column = match kind {
                    STORED => Column::with_size(&name, &encoding, Some(size)),
                    _ => Column::in_text(&name, &encoding),
                };
                Cell::Copied(Arc::new((column, self.bytes()?)))
            }
            NUMBERS => {
                let shape = self.shape()?.into();
                let dtype = self.text()?.parse().map_err(io::Error::other)?;
                Cell::Numbers(Numbers { dtype, shape, bytes: self.bytes()?.into() })
            }
            BFLOAT16 => {
                BFloat16Array { shape: self.shape()?.into(), bytes: self.bytes()?.into() }.into()
            }
            LIST => List::new((0..self.number()?).map(|_| self.cell()).collect::<io::Result<_>>()?)
                .into(),
            TEXT => Cell::Text(self.text()?),
            BYTES => Cell::Bytes(self.bytes()?),
            PICKLED => Cell::Foreign(Foreign::new(Pickled(self.bytes()?))),
            kind => return Err(io::Error::other(format!("no value is of the kind {kind}"))),
        })
    }
}
