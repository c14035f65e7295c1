//! Arrow batches that a program has in memory.

use arrow_array::RecordBatch;
use mds_format::Schema;
use mds_sources::{Inference, Keys, Records, records_of_batch};

use super::encoder::{Encoded, SampleEncoder, warn_of_emptied};
use crate::{Error, Result, Writer};

/// The columns that keep the values of these batches, as a conversion would choose them.
pub fn infer_schema(batches: &[RecordBatch]) -> Result<Schema> {
    let keys = Keys::default();
    let mut inference = Inference::new(&keys, false);
    batches.iter().try_for_each(|batch| inference.look_at(&records_of_batch(batch, &keys)?))?;
    Ok(Schema::from_columns(inference.finish(Vec::new())?.columns)?)
}

impl Writer {
    /// Adds a sample for each row. Columns that the writer doesn't have are ignored. If a row is
    /// refused, none is added.
    pub fn write_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.settings().format.newline().is_some() {
            return Err(Error::Input("only the format mds takes Arrow batches".into()));
        }
        let columns = self.settings().schema.columns().to_vec();
        let names = Vec::from_iter(columns.iter().map(|column| column.name().to_owned()));
        let fixed = columns
            .iter()
            .map(|column| (column.name().into(), column.encoding_name().into()))
            .collect();
        let keys = Keys { selected: Some(names), fixed, is_strict: true, ..Keys::default() };
        let rows = records_of_batch(batch, &keys)?;
        let mut encoded = Encoded::<Vec<u8>>::default();
        let mut encoder = SampleEncoder::new(columns, &keys, None)?;
        for at in 0..rows.len() {
            encoder.encode(&rows, at, &mut encoded).map_err(|bad| {
                let cure = bad
                    .cure
                    .map(|(name, encoding)| format!(" {name:?}: {encoding:?} in `columns`"));
                Error::Input(format!(
                    "{}: {}{}",
                    rows.place(at),
                    bad.cause,
                    cure.unwrap_or_default()
                ))
            })?;
        }
        let notes = encoder.names_read().iter().zip(&encoded.columns);
        notes.filter(|(_, notes)| notes.was_emptied).for_each(|(name, _)| warn_of_emptied(name));
        encoded.samples().try_for_each(|sample| self.write_encoded(sample))
    }
}
