//! Turns JSON Lines into a data set, on all cores and in bounded memory.
//!
//! Threads take chunks of whole lines in turn and encode them; the caller's thread writes the
//! results in input order.

mod infer;
mod input;
mod number;
mod record;
mod utf16;
mod value;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use crossbeam_channel::{Receiver, Sender, bounded};
use mds_format::{Index, Schema};

pub use self::input::MAX_RECORD_BYTES;
use self::input::{Chunk, Inputs};
use self::record::{BadRecord, Encoded, RecordEncoder};
use crate::output::Output;
use crate::{Error, Result, Writer, WriterOptions};

/// What to convert.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Conversion {
    /// Files of JSON Lines, plain or compressed with gzip or zstd. Samples keep their order.
    pub inputs: Vec<PathBuf>,
    /// Names and encodings of columns that are not to be inferred.
    pub columns: Vec<(String, String)>,
    /// Where and how to write.
    pub output: WriterOptions,
    /// Threads that parse. All cores, unless set. The output is the same for any number.
    pub threads: Option<usize>,
}

/// Hears how a conversion is going.
pub trait Observer {
    /// The columns are settled, and writing is about to start.
    fn schema(&mut self, _schema: &Schema) {}

    /// More of the input has been written.
    fn progress(&mut self, _progress: Progress) {}
}

impl Observer for () {}

/// How far a conversion has come.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Progress {
    /// Samples written.
    pub samples: u64,
    /// Bytes read from the input files, before decompression.
    pub bytes_read: u64,
    /// The input files' size, unless one of them is a pipe.
    pub bytes_total: Option<u64>,
}

type Job = Result<(Chunk, Encoded)>;

impl Conversion {
    /// A conversion that infers every column.
    pub fn new(inputs: Vec<PathBuf>, output: WriterOptions) -> Self {
        Self { inputs, columns: Vec::new(), output, threads: None }
    }

    /// Converts. After a failure, the shards that it stored are removed.
    pub fn run(&self, observer: &mut dyn Observer) -> Result<Index> {
        if let Some(local) = &self.output.local {
            Output::check_empty(local)?;
        }
        if let Some(remote) = &self.output.remote
            && !remote.is_empty(&self.output.cancel)?
        {
            return Err(crate::output::not_empty(remote.location()).into());
        }
        let mut inputs = Inputs::open(&self.inputs)?;
        let (encoder, read_ahead) = infer::columns(&mut inputs, &self.columns)?;
        observer.schema(encoder.schema());

        let mut writer = Writer::create(encoder.schema().clone(), self.output.clone())?;
        let bytes_total = inputs.total_bytes();
        let source = Mutex::new(Source { read_ahead, inputs });
        let threads = self.threads.unwrap_or_else(crate::options::cores).max(1);
        let written = std::thread::scope(|scope| {
            // Each chunk's place in the queue is taken when it is read, and filled when it is encoded.
            let (queue, in_order) = bounded(2 * threads);
            let (recycle, spares) = bounded(4 * threads);
            for _ in 0..threads {
                let (source, encoder, queue, spares) =
                    (&source, encoder.clone(), queue.clone(), spares.clone());
                scope.spawn(move || encode_chunks(source, encoder, &queue, &spares));
            }
            drop(queue);
            self.write_in_order(in_order, &recycle, &mut writer, bytes_total, observer)
        });
        written.and_then(|()| writer.finish().cloned()).inspect_err(|_| writer.discard())
    }

    fn write_in_order(
        &self,
        in_order: Receiver<Receiver<Job>>,
        recycle: &Sender<(Chunk, Encoded)>,
        writer: &mut Writer,
        bytes_total: Option<u64>,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let mut progress = Progress { bytes_total, ..Progress::default() };
        let mut keys_seen = vec![false; writer.settings().schema.columns().len()];
        for job in in_order {
            self.output.cancel.check()?;
            let (chunk, encoded) =
                job.recv().map_err(|_| Error::Closed("a parsing thread panicked".into()))??;
            encoded.samples().try_for_each(|sample| writer.write_encoded(sample))?;
            keys_seen.iter_mut().zip(&encoded.keys_seen).for_each(|(any, here)| *any |= here);
            progress.samples += encoded.len() as u64;
            progress.bytes_read = chunk.bytes_read;
            observer.progress(progress);
            let _ = recycle.try_send((chunk, encoded));
        }
        let columns = writer.settings().schema.columns().iter().zip(keys_seen);
        for (column, _) in columns.filter(|(_, seen)| !seen) {
            log::warn!(
                "no record has the key {:?}, so that column is null throughout",
                column.name()
            );
        }
        Ok(())
    }
}

struct Source {
    /// The chunks that inference looked at. They are kept, since a pipe can't be read twice.
    read_ahead: VecDeque<Chunk>,
    inputs: Inputs,
}

fn encode_chunks(
    source: &Mutex<Source>,
    mut encoder: RecordEncoder,
    queue: &Sender<Receiver<Job>>,
    spares: &Receiver<(Chunk, Encoded)>,
) {
    loop {
        let (spare, mut encoded) = spares.try_recv().unwrap_or_default();
        let (done, job) = bounded(1);
        let chunk = {
            let mut source = source.lock().unwrap_or_else(PoisonError::into_inner);
            let next = match source.read_ahead.pop_front() {
                Some(chunk) => Ok(Some(chunk)),
                None => source.inputs.next_chunk(spare),
            };
            match next.transpose() {
                Some(chunk) if queue.send(job).is_ok() => chunk,
                _ => return,
            }
        };
        let _ = done.send(chunk.and_then(|chunk| {
            encoder.encode_chunk(&chunk, &mut encoded)?;
            Ok((chunk, encoded))
        }));
    }
}

impl BadRecord {
    fn at(self, chunk: &Chunk, line: u64) -> Error {
        Error::Input(format!("{}, line {line}: {}", chunk.path.display(), self.0))
    }
}
