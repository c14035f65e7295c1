//! A conversion's text becomes tokens.

use mds_format::Column;
use mds_sources::{BadRecord, MAX_RECORD_BYTES, utf8};
use mds_store::{Location, ModelFiles};
use mds_transform::{Numbers, Tokenize, Tokenizer};

use super::options::{Conversion, Tokenizing};
use crate::{Error, Result};

/// The name of the column.
pub const TOKENS: &str = "tokens";

/// Makes the column [`TOKENS`] from a column of text.
pub struct TokenColumn {
    pub options: Tokenizing,
    tokenize: Tokenize,
}

impl TokenColumn {
    pub fn load(options: &Tokenizing, conversion: &Conversion) -> Result<Self> {
        let refused = |cause: mds_transform::Error| Error::Input(cause.to_string());
        let (json, place) = definition(options, conversion)?;
        let tokenizer = Tokenizer::from_json(&json, &place).map_err(refused)?;
        let dtype = options.dtype;
        let largest = tokenizer.largest_id();
        if dtype.is_float() || Numbers::from_slice(&[largest]).cast(dtype).is_err() {
            return Err(Error::Input(format!(
                "{}: its ids go up to {largest}, which {dtype} can't hold: pass another --token-type",
                Location::new(&options.tokenizer)
            )));
        }
        let most_tokens = MAX_RECORD_BYTES / dtype.size();
        if options.concat_tokens.is_some_and(|count| count == 0 || count > most_tokens) {
            return Err(Error::Input(
                "a sample must have at least one token, and at most 256 MiB of them".into(),
            ));
        }
        let tokenize =
            Tokenize::new(tokenizer, &options.bos_text, &options.eos_text).map_err(refused)?;
        if options.concat_tokens.is_some() && tokenize.ids("").map_err(refused)?.is_empty() {
            log::warn!(
                "no token will show where one document ends and the next begins: pass --eos-text"
            );
        }
        Ok(Self { options: options.clone(), tokenize })
    }

    /// A hash of the tokenizer's definition.
    pub fn digest(&self) -> u64 {
        self.tokenize.tokenizer().digest()
    }

    pub fn column(&self) -> Column {
        Column::with_size(TOKENS, &format!("ndarray:{}", self.options.dtype), None)
    }

    /// A document's tokens, in the type that they are stored as.
    pub fn document(&self, text: &[u8]) -> Result<Numbers<'static>, BadRecord> {
        let ids = self.tokenize.ids(utf8(text)?).map_err(|cause| BadRecord::new(cause.to_string()));
        Ok(Numbers::from_slice(&ids?).cast(self.options.dtype)?)
    }
}

/// The tokenizer's JSON, and where it is from.
fn definition(options: &Tokenizing, conversion: &Conversion) -> Result<(String, String)> {
    let files = ModelFiles::find(&options.tokenizer, &*conversion.opener)?;
    Ok((files.tokenizer(&conversion.output.cancel)?, files.place()))
}
