//! Text becomes tokens, and documents are packed into samples of one length.

#[cfg(feature = "tokenize")]
mod engine;
#[cfg(feature = "tokenize")]
mod load;
mod packer;

use mds_format::{Column, DType};

#[cfg(feature = "tokenize")]
use self::engine::Engine;
pub use self::packer::Packer;
use super::bad_record::{BadRecord, utf8};
use super::{Conversion, Tokenizing};
use crate::{Error, Result};

/// The name of the column.
pub const TOKENS: &str = "tokens";

pub struct Tokenizer {
    pub options: Tokenizing,
    /// A hash of its definition.
    pub version: u64,
    engine: Engine,
    before: Vec<u32>,
    after: Vec<u32>,
}

impl Tokenizer {
    pub fn load(options: &Tokenizing, conversion: &Conversion) -> Result<Self> {
        let refuse = |cause: String| {
            Error::Input(format!("{}: {cause}", mds_store::Location::new(&options.tokenizer)))
        };
        let (engine, version) = Engine::load(&options.tokenizer, conversion)?;
        let (dtype, largest) = (options.dtype, engine.largest_id());
        if dtype.is_float() || stored(&[largest], dtype).is_err() {
            return Err(refuse(format!(
                "its ids go up to {largest}, which {dtype} can't hold: pass another --token-type"
            )));
        }
        if options
            .concat_tokens
            .is_some_and(|count| count == 0 || count > super::MAX_RECORD_BYTES / dtype.size())
        {
            return Err(Error::Input(
                "a sample must have at least one token, and at most 256 MiB of them".into(),
            ));
        }
        let marker = |text: &str| {
            let ids = engine.encode(text, false).map_err(refuse)?;
            if ids.len() > 1 {
                log::warn!(
                    "{text:?} is {} tokens, so it is not one of the tokenizer's special ones",
                    ids.len()
                );
            }
            Ok::<_, Error>(ids)
        };
        let (before, after) = (marker(&options.bos_text)?, marker(&options.eos_text)?);
        let is_unmarked = before.is_empty()
            && after.is_empty()
            && engine.encode("", true).map_err(refuse)?.is_empty();
        if is_unmarked && options.concat_tokens.is_some() {
            log::warn!(
                "no token will show where one document ends and the next begins: pass --eos-text"
            );
        }
        Ok(Self { options: options.clone(), version, engine, before, after })
    }

    pub fn column(&self) -> Column {
        Column::with_size(TOKENS, &format!("ndarray:{}", self.options.dtype), None)
    }

    /// The bytes of a document's tokens.
    pub fn document(&self, text: &[u8]) -> Result<Vec<u8>, BadRecord> {
        let ids = self.engine.encode(utf8(text)?, true);
        let ids =
            ids.map_err(|cause| BadRecord::new(format!("the text can't be tokenised: {cause}")))?;
        Ok(stored(&[&self.before[..], &ids, &self.after].concat(), self.options.dtype)?)
    }
}

fn stored(ids: &[u32], dtype: DType) -> mds_format::Result<Vec<u8>> {
    let mut bytes = vec![0; ids.len() * dtype.size()];
    DType::U32
        .cast(mds_format::Array::from_slice(ids).as_bytes(), dtype, &mut bytes)
        .map(|()| bytes)
}

#[cfg(not(feature = "tokenize"))]
enum Engine {}

#[cfg(not(feature = "tokenize"))]
impl Engine {
    fn load(_: &str, _: &Conversion) -> Result<(Self, u64)> {
        Err(Error::Input("this build can't tokenise: turn on the feature `tokenize`".into()))
    }

    fn largest_id(&self) -> u32 {
        match *self {}
    }

    fn encode(&self, _: &str, _: bool) -> Result<Vec<u32>, String> {
        match *self {}
    }
}
