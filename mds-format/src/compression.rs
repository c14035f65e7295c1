//! Whole-file compression of shards.

use std::fmt;
use std::io::{self, BufRead, Read, Write};
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::error::invalid;
use crate::{Error, Result};

/// A family of compression.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Codec {
    /// `br`
    Brotli,
    /// `bz2`
    Bzip2,
    /// `gz`
    Gzip,
    /// `snappy`, in its raw form, without frames.
    Snappy,
    /// `zstd`
    Zstd,
}

impl Codec {
    /// Every codec.
    pub const ALL: &'static [Self] =
        &[Self::Brotli, Self::Bzip2, Self::Gzip, Self::Snappy, Self::Zstd];

    /// The codec's name, which is also the extension of its files.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Brotli => "br",
            Self::Bzip2 => "bz2",
            Self::Gzip => "gz",
            Self::Snappy => "snappy",
            Self::Zstd => "zstd",
        }
    }

    /// The levels that the codec takes, if it has any.
    pub fn levels(self) -> Option<RangeInclusive<u8>> {
        match self {
            Self::Brotli => Some(0..=11),
            Self::Bzip2 => Some(1..=9),
            Self::Gzip => Some(0..=9),
            Self::Snappy => None,
            Self::Zstd => Some(1..=22),
        }
    }

    /// Reads what `compressed` holds, as it arrives.
    ///
    /// Snappy can't be read piecewise, so it is unpacked at once, and refused if it claims more
    /// than `limit` bytes. With the others, stop reading when there is more than you expect.
    pub fn decoder<'a>(
        self,
        mut compressed: impl BufRead + Send + 'a,
        limit: u64,
    ) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Self::Brotli => Box::new(brotli::Decompressor::new(compressed, 1 << 16)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(compressed)),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(compressed)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(compressed)?),
            Self::Snappy => {
                let mut block = Vec::new();
                compressed.read_to_end(&mut block)?;
                let claimed = snap::raw::decompress_len(&block)?;
                if claimed as u64 > limit {
                    let message = format!("it claims {claimed} bytes, where {limit} are expected");
                    return Err(io::Error::new(io::ErrorKind::InvalidData, message));
                }
                Box::new(io::Cursor::new(snap::raw::Decoder::new().decompress_vec(&block)?))
            }
        })
    }

    /// Like [`Self::decoder`], for a user's own file, which may be from `zstd --long=31`.
    pub fn file_decoder<'a>(self, compressed: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(compressed)),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(compressed)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(compressed)?;
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
            _ => return Err(io::Error::other("no file can be told to be in this codec")),
        })
    }
}

/// A codec and its level, written `zstd` or `zstd:7`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Compression {
    codec: Codec,
    // Kept apart from the default, since the index records which spelling was used.
    level: Option<u8>,
}

impl Compression {
    /// The family.
    pub fn codec(self) -> Codec {
        self.codec
    }

    fn zstd_encoder(self) -> io::Result<zstd::bulk::Compressor<'static>> {
        let mut encoder = zstd::bulk::Compressor::new(self.level.unwrap_or(3).into())?;
        encoder.include_checksum(true).map(|()| encoder)
    }

    /// Like [`Self::compress`], but zstd is written as frames that can each be read alone. See
    /// [`SeekTable`](crate::SeekTable).
    pub fn compress_seekably(self, parts: &[&[u8]], out: &mut impl Write) -> io::Result<()> {
        match (self.codec, parts) {
            (Codec::Zstd, [whole]) => {
                crate::seekable::compress(whole, &mut self.zstd_encoder()?, out)
            }
            (Codec::Zstd, _) => self.compress_seekably(&[&parts.concat()], out),
            _ => self.compress(parts, out),
        }
    }

    /// Compresses the concatenation of `parts` into `out`.
    pub fn compress(self, parts: &[&[u8]], out: &mut impl Write) -> io::Result<()> {
        let feed = |encoder: &mut dyn Write| parts.iter().try_for_each(|p| encoder.write_all(p));
        let level = |default| u32::from(self.level.unwrap_or(default));
        match self.codec {
            Codec::Brotli => {
                // Its writer hides errors from the last block, so compress from a reader.
                let empty: Box<dyn Read> = Box::new(io::empty());
                let input = parts.iter().fold(empty, |all, part| Box::new(all.chain(*part)));
                let mut encoder = brotli::CompressorReader::new(input, 1 << 20, level(11), 22);
                io::copy(&mut encoder, out).map(drop)
            }
            Codec::Bzip2 => {
                let mut encoder =
                    bzip2::write::BzEncoder::new(out, bzip2::Compression::new(level(9)));
                feed(&mut encoder)?;
                encoder.finish().map(drop)
            }
            Codec::Gzip => {
                let mut encoder =
                    flate2::write::GzEncoder::new(out, flate2::Compression::new(level(9)));
                feed(&mut encoder)?;
                encoder.finish().map(drop)
            }
            Codec::Snappy => {
                out.write_all(&snap::raw::Encoder::new().compress_vec(&parts.concat())?)
            }
            Codec::Zstd => {
                // In one piece it is a fifth faster. That also puts the size into the frame's header,
                // which Python's `zstd` package needs.
                let mut encoder = self.zstd_encoder()?;
                out.write_all(&match parts {
                    [whole] => encoder.compress(whole),
                    _ => encoder.compress(&parts.concat()),
                }?)
            }
        }
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let spellings = Codec::ALL.iter().flat_map(|&codec| {
            let levels = codec.levels().into_iter().flatten().map(Some);
            levels.chain([None]).map(move |level| Self { codec, level })
        });
        spellings.into_iter().find(|known| known.to_string() == text).ok_or_else(|| {
            invalid!(
                "{text:?} is not a supported compression algorithm: use br[:0-11], bz2[:1-9], \
                 gz[:0-9], snappy or zstd[:1-22]"
            )
        })
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.codec.extension())?;
        self.level.map_or(Ok(()), |level| write!(f, ":{level}"))
    }
}
