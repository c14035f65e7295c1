//! A scan's coded bits, cut at its restart markers.

use super::damaged;
use crate::Result;

const FIRST_RESTART: u8 = 0xd0;
const LAST_RESTART: u8 = 0xd7;

/// The segments end to end, without markers and without the zero that follows each 0xff.
pub(super) struct Segments {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Segments {
    /// Reads up to the marker that ends the scan. So a file that is cut short is found out, whichever
    /// region is asked for.
    pub fn split(mut rest: &[u8], expected: usize) -> Result<Self> {
        if i32::try_from(rest.len()).is_err() {
            return Err(damaged("it is over the limit, 2 GiB"));
        }
        let mut bytes = Vec::with_capacity(rest.len() + 8);
        let mut ends = Vec::new();
        loop {
            let cut_short = || damaged("the file ends before the image does");
            let (plain, escaped) = rest.split_at(memchr::memchr(0xff, rest).ok_or_else(cut_short)?);
            bytes.extend_from_slice(plain);
            let code_at = escaped.iter().position(|&byte| byte != 0xff).ok_or_else(cut_short)?;
            rest = &escaped[code_at + 1..];
            match escaped[code_at] {
                0 => bytes.push(0xff),
                code @ FIRST_RESTART..=LAST_RESTART if ends.len() + 1 < expected => {
                    if usize::from(code - FIRST_RESTART) != ends.len() % 8 {
                        return Err(damaged("its restart markers are out of order"));
                    }
                    ends.push(bytes.len());
                }
                _ => break,
            }
        }
        ends.push(bytes.len());
        if ends.len() < expected {
            return Err(damaged(format_args!("it has {} of its {expected} segments", ends.len())));
        }
        // `Bits` loads eight bytes at a time.
        bytes.extend([0; 8]);
        Ok(Self { bytes, ends })
    }

    pub fn bits(&self, segment: usize) -> Bits<'_> {
        let start = segment.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        Bits {
            bytes: &self.bytes,
            next: start as u32,
            end: self.ends[segment],
            buffer: 0,
            count: 0,
        }
    }
}

/// Reads one segment, highest bit first.
#[derive(Clone, Copy)]
pub(super) struct Bits<'a> {
    bytes: &'a [u8],
    /// So narrow that adding to it needs no check for overflow.
    next: u32,
    end: usize,
    buffer: u64,
    count: u32,
}

impl Bits<'_> {
    /// At least 56 bits, from the top. Past the segment's end they are nonsense, which
    /// [`Self::is_overrun`] tells later: that spares each symbol a check.
    #[inline(always)]
    pub fn peek(&mut self) -> u64 {
        let next = self.next as usize;
        if let Some(word) = self.bytes.get(next..next + 8).and_then(<[u8]>::first_chunk) {
            self.buffer |= u64::from_be_bytes(*word) >> self.count;
        } else {
            std::hint::cold_path();
        }
        self.next += (self.count ^ 63) / 8;
        self.count |= 56;
        self.buffer
    }

    /// What the latest [`Self::peek`] gave, less what was consumed since.
    #[inline(always)]
    pub fn left_over(&self) -> u64 {
        self.buffer
    }

    #[inline(always)]
    pub fn consume(&mut self, bits: u8) {
        self.buffer <<= bits;
        self.count -= u32::from(bits);
    }

    pub fn is_overrun(&self) -> bool {
        self.next as usize * 8 - self.count as usize > self.end * 8
    }
}
