//! Samples as Parquet. Each column notes its encoding, so that converting the file gives the same samples.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, FixedSizeListArray, LargeBinaryArray, LargeListArray, LargeStringArray, RecordBatch,
    make_array,
};
use arrow_buffer::{Buffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field};
use mds_format::{About, Column, DType, Encoding, Schema, Value};
use mds_sources::{ABOUT_KEY, ENCODING_KEY};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::{Error, Result};

const BATCH_BYTES: usize = 4 << 20;
const ROW_GROUP_BYTES: usize = 64 << 20;

/// Writes samples of one schema into one file.
pub struct ParquetWriter<W: Write + Send> {
    schema: Schema,
    metadata: HashMap<String, String>,
    /// Until the first batch tells the arrays' types.
    out: Option<W>,
    writer: Option<(ArrowWriter<W>, arrow_schema::SchemaRef)>,
    columns: Vec<Values>,
    bytes: usize,
}

/// One column's values in a batch.
#[derive(Clone, Default)]
struct Values {
    bytes: Vec<u8>,
    lengths: Vec<usize>,
    /// For arrays: their type, and for each axis the length of each list along it.
    arrays: Option<(DType, Vec<Vec<usize>>)>,
}

impl<W: Write + Send> ParquetWriter<W> {
    /// `about` is kept in the file's metadata.
    pub fn new(out: W, schema: Schema, about: &About) -> Self {
        let about = (!about.is_empty())
            .then(|| (ABOUT_KEY.into(), String::from_utf8_lossy(&about.to_json()).into_owned()));
        let columns = vec![Values::default(); schema.columns().len()];
        Self {
            schema,
            metadata: about.into_iter().collect(),
            out: Some(out),
            writer: None,
            columns,
            bytes: 0,
        }
    }

    /// Adds a sample, as [`Schema::encode`] makes it.
    pub fn write(&mut self, sample: &[u8]) -> Result<()> {
        for ((column, bytes), values) in
            self.schema.columns().iter().zip(self.schema.fields(sample)?).zip(&mut self.columns)
        {
            values.add(column, bytes)?;
        }
        self.bytes += sample.len();
        if self.bytes >= BATCH_BYTES { self.write_batch() } else { Ok(()) }
    }

    /// Writes the rest, and the footer.
    pub fn finish(mut self) -> Result<()> {
        self.write_batch()?;
        self.writer
            .into_iter()
            .try_for_each(|(writer, _)| writer.close().map(drop))
            .map_err(|cause| failed(cause.into()))
    }

    fn write_batch(&mut self) -> Result<()> {
        if self.writer.is_some() && self.columns.iter().all(|values| values.lengths.is_empty()) {
            return Ok(());
        }
        self.bytes = 0;
        let columns = self.schema.columns().iter().zip(&mut self.columns);
        let made =
            columns.map(|(column, values)| values.take(column)).collect::<Result<Vec<_>, _>>();
        let (fields, arrays): (Vec<_>, Vec<_>) = made.map_err(failed)?.into_iter().unzip();
        if let Some(out) = self.out.take() {
            let schema = Arc::new(arrow_schema::Schema::new_with_metadata(
                fields,
                std::mem::take(&mut self.metadata),
            ));
            let properties = WriterProperties::builder()
                .set_compression(Compression::ZSTD(Default::default()))
                .build();
            let writer = ArrowWriter::try_new(out, schema.clone(), Some(properties));
            self.writer = Some((writer.map_err(|cause| failed(cause.into()))?, schema));
        }
        let Some((writer, schema)) = &mut self.writer else { return Ok(()) };
        let mut write = || {
            writer.write(&RecordBatch::try_new(schema.clone(), arrays.clone())?)?;
            if writer.memory_size() >= ROW_GROUP_BYTES {
                writer.flush()?;
            }
            Ok(())
        };
        write().map_err(failed)
    }
}

fn failed(cause: ArrowError) -> Error {
    Error::Closed(format!("Parquet can't be written: {cause}"))
}

impl Values {
    fn add(&mut self, column: &Column, bytes: &[u8]) -> Result<()> {
        let value = column.decode(bytes)?;
        let Value::Array(array) = &value else {
            self.bytes.extend_from_slice(bytes);
            self.lengths.push(bytes.len());
            return Ok(());
        };
        let (dtype, axes) = self
            .arrays
            .get_or_insert_with(|| (array.dtype(), vec![Vec::new(); array.shape().len()]));
        if (*dtype, axes.len()) != (array.dtype(), array.shape().len()) {
            return Err(Error::Input(format!(
                "the arrays of {:?} differ in their type or their number of axes, as no column of Parquet can: export as JSON Lines",
                column.name()
            )));
        }
        let mut lists = 1;
        for (lengths, &length) in axes.iter_mut().zip(array.shape()) {
            lengths.extend(std::iter::repeat_n(length, lists));
            lists *= length;
        }
        self.bytes.extend_from_slice(array.as_bytes());
        self.lengths.push(array.as_bytes().len());
        Ok(())
    }

    fn take(&mut self, column: &Column) -> Result<(Field, ArrayRef), ArrowError> {
        let bytes = Buffer::from_slice_ref(std::mem::take(&mut self.bytes));
        let offsets = OffsetBuffer::from_lengths(std::mem::take(&mut self.lengths));
        let mut metadata =
            HashMap::from([(ENCODING_KEY.to_owned(), column.encoding_name().to_owned())]);
        let item_of =
            |array: &ArrayRef| Arc::new(Field::new_list_field(array.data_type().clone(), true));
        let array: ArrayRef = match (column.encoding(), &mut self.arrays) {
            (Some(Encoding::Int), _) => numbers(DType::I64, bytes)?,
            (Some(Encoding::Scalar(dtype)), _) => numbers(*dtype, bytes)?,
            (Some(Encoding::Array { dtype: Some(dtype), shape: Some(shape) }), arrays) => {
                *arrays = None;
                if shape.len() > 1 {
                    metadata
                        .insert("ARROW:extension:name".into(), "arrow.fixed_shape_tensor".into());
                    metadata.insert(
                        "ARROW:extension:metadata".into(),
                        format!(r#"{{"shape":{shape:?}}}"#),
                    );
                }
                let flat = numbers(*dtype, bytes)?;
                let size = i32::try_from(shape.iter().product::<usize>())
                    .map_err(|cause| ArrowError::ExternalError(cause.into()))?;
                Arc::new(FixedSizeListArray::try_new(item_of(&flat), size, flat, None)?)
            }
            (_, Some((dtype, axes))) => {
                axes.iter_mut().rev().try_fold(numbers(*dtype, bytes)?, |inner, lengths| {
                    let offsets = OffsetBuffer::from_lengths(std::mem::take(lengths));
                    LargeListArray::try_new(item_of(&inner), offsets, inner, None)
                        .map(|lists| Arc::new(lists) as ArrayRef)
                })?
            }
            (
                Some(
                    Encoding::Str
                    | Encoding::Json
                    | Encoding::StrInt
                    | Encoding::StrFloat
                    | Encoding::StrDecimal,
                ),
                _,
            ) => Arc::new(LargeStringArray::try_new(offsets, bytes, None)?),
            _ => Arc::new(LargeBinaryArray::try_new(offsets, bytes, None)?),
        };
        Ok((
            Field::new(column.name(), array.data_type().clone(), false).with_metadata(metadata),
            array,
        ))
    }
}

fn numbers(dtype: DType, bytes: Buffer) -> Result<ArrayRef, ArrowError> {
    let kind = match dtype {
        DType::U8 => DataType::UInt8,
        DType::U16 => DataType::UInt16,
        DType::U32 => DataType::UInt32,
        DType::U64 => DataType::UInt64,
        DType::I8 => DataType::Int8,
        DType::I16 => DataType::Int16,
        DType::I32 => DataType::Int32,
        DType::I64 => DataType::Int64,
        DType::F16 => DataType::Float16,
        DType::F32 => DataType::Float32,
        DType::F64 => DataType::Float64,
    };
    ArrayData::builder(kind)
        .len(bytes.len() / dtype.size())
        .add_buffer(bytes)
        .build()
        .map(make_array)
}
