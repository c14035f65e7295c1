//! Raw images, and lists of images. Pixels are never decoded here.

use crate::Result;
use crate::error::{corrupt, invalid};

/// Uncompressed pixels, as the `pil` encoding stores them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RawImage<'a> {
    /// Pixels across.
    pub width: u32,
    /// Pixels down.
    pub height: u32,
    /// Pillow's name for the pixel format, such as `RGB`.
    pub mode: &'a str,
    /// What Pillow's `tobytes` gives.
    pub pixels: &'a [u8],
}

impl<'a> RawImage<'a> {
    /// Reads a `pil` value.
    pub fn decode(mut bytes: &'a [u8]) -> Result<Self> {
        let width = take_u32(&mut bytes)?;
        let height = take_u32(&mut bytes)?;
        let mode_len = take_u32(&mut bytes)?;
        let mode = std::str::from_utf8(take(&mut bytes, mode_len as usize)?)
            .map_err(|_| corrupt!("the image's mode is not text"))?;
        // No mode has less than a bit for each pixel. This keeps a decoder from allocating for
        // a size that the bytes can't back.
        if u64::from(width) * u64::from(height) / 8 > bytes.len() as u64 {
            return Err(corrupt!("{} bytes are too few for {width}x{height} pixels", bytes.len()));
        }
        Ok(Self { width, height, mode, pixels: bytes })
    }

    /// Appends this image as a `pil` value.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        out.extend(self.width.to_le_bytes());
        out.extend(self.height.to_le_bytes());
        push_len(self.mode.len(), out)?;
        out.extend_from_slice(self.mode.as_bytes());
        out.extend_from_slice(self.pixels);
        Ok(())
    }
}

/// Splits a list into its items. `list[...]` begins with a `reserved` word; `jpeg_array` doesn't.
pub fn split_list(mut bytes: &[u8], reserved: bool) -> Result<Vec<&[u8]>> {
    if reserved {
        take_u32(&mut bytes)?;
    }
    let count = take_u32(&mut bytes)? as usize;
    let (lengths, _) = take(&mut bytes, count * 4)?.as_chunks();
    let items = lengths.iter().map(|&len| take(&mut bytes, u32::from_le_bytes(len) as usize));
    let items = items.collect::<Result<_>>()?;
    if !bytes.is_empty() {
        return Err(corrupt!("{} bytes follow the list's last item", bytes.len()));
    }
    Ok(items)
}

/// Appends encoded `items` as a list: the inverse of [`split_list`].
pub fn join_list(items: &[impl AsRef<[u8]>], reserved: bool, out: &mut Vec<u8>) -> Result<()> {
    if reserved {
        out.extend([0; 4]);
    }
    push_len(items.len(), out)?;
    items.iter().try_for_each(|item| push_len(item.as_ref().len(), out))?;
    items.iter().for_each(|item| out.extend_from_slice(item.as_ref()));
    Ok(())
}

fn take<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    let left = bytes.len();
    bytes.split_off(..count).ok_or_else(|| {
        corrupt!("the value is too short: {count} more bytes are needed, and {left} are left")
    })
}

fn take_u32(bytes: &mut &[u8]) -> Result<u32> {
    Ok(bytemuck::pod_read_unaligned(take(bytes, 4)?))
}

fn push_len(len: usize, out: &mut Vec<u8>) -> Result<()> {
    let len = u32::try_from(len).map_err(|_| invalid!("a length of {len} doesn't fit 32 bits"))?;
    out.extend(len.to_le_bytes());
    Ok(())
}
