//! What an instrumented template reports while it is rendered.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::{Object, Value};
use minijinja::{Error, ErrorKind, State};

use super::messages::role_of;

/// The variable under which a template finds its [`Trace`].
pub const TRACE: &str = "__mds_trace";

/// These stand around the text of a `{% generation %}` block. Unicode reserves the characters for
/// programs' own use.
pub const BLOCK_START: &str = "\u{fdd0}start\u{fdd0}";
pub const BLOCK_END: &str = "\u{fdd0}end\u{fdd0}";

/// One pass through a loop's body that printed something.
#[derive(Debug)]
pub struct Iteration {
    pub item: Value,
    /// Its bytes in the text.
    pub range: Range<usize>,
}

#[derive(Debug, Default)]
pub struct Log {
    /// In the order in which they began, so each comes before those that it contains.
    pub iterations: Vec<Iteration>,
    /// The message that each marked block is about.
    pub block_owners: Vec<Value>,
    /// For each loop that is running, its number and the index of its iteration.
    open: Vec<(usize, usize)>,
    /// The message of the latest iteration over messages.
    latest_message: Value,
}

#[derive(Debug)]
pub struct Trace {
    /// What `strftime_now` goes by.
    pub date: i64,
    marks_blocks: bool,
    bytes_written: AtomicUsize,
    log: Mutex<Log>,
}

impl Trace {
    pub fn new(date: i64, marks_blocks: bool) -> Arc<Self> {
        Arc::new(Self { date, marks_blocks, bytes_written: 0.into(), log: Mutex::default() })
    }

    pub fn of(state: &State<'_, '_>) -> Result<Arc<Self>, Error> {
        let trace = state.lookup(TRACE).and_then(|value| value.downcast_object());
        trace.ok_or_else(|| Error::new(ErrorKind::InvalidOperation, format!("{TRACE} was set")))
    }

    pub fn take_log(&self) -> Log {
        std::mem::take(&mut self.log())
    }

    /// What a `{% generation %}` block prints. The marks are in the text, since a macro may hold the
    /// block, and print it later.
    pub fn block(&self, text: &str) -> String {
        if !self.marks_blocks {
            return text.into();
        }
        let log = &mut *self.log();
        let mut open = log.open.iter().map(|&(_, at)| &log.iterations[at].item);
        let owner = open.find(|item| role_of(item).is_some()).unwrap_or(&log.latest_message);
        log.block_owners.push(owner.clone());
        format!("{BLOCK_START}{text}{BLOCK_END}")
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Log {
    /// Ends a loop's iteration, if it has one, with any inside it.
    fn close(&mut self, number: usize, position: usize) {
        let Some(depth) = self.open.iter().position(|&(own, _)| own == number) else { return };
        for (_, at) in self.open.drain(depth..).rev() {
            let iteration = &mut self.iterations[at];
            iteration.range.end = position;
            if depth == 0 && role_of(&iteration.item).is_some() {
                self.latest_message = iteration.item.clone();
            }
            if iteration.range.is_empty() {
                self.iterations.truncate(at);
            }
        }
    }
}

impl Object for Trace {
    fn call_method(
        self: &Arc<Self>,
        _: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        let position = self.bytes_written.load(Relaxed);
        let log = &mut *self.log();
        match (method, arguments) {
            ("enter", [number, item]) => {
                let number = number.as_usize().unwrap_or_default();
                log.close(number, position);
                log.open.push((number, log.iterations.len()));
                log.iterations.push(Iteration { item: item.clone(), range: position..position });
            }
            ("leave", [number]) => log.close(number.as_usize().unwrap_or_default(), position),
            // A loop over indexes is about the first message that it gives a name.
            ("bind", [value]) => {
                if let Some(&(_, at)) = log.open.last()
                    && log.iterations[at].item.is_integer()
                    && role_of(value).is_some()
                {
                    log.iterations[at].item = value.clone();
                }
            }
            _ => return Err(ErrorKind::UnknownMethod.into()),
        }
        Ok(Value::from(false))
    }
}

/// Gathers the text, and lets the trace know how far it has got.
pub struct Output<'a> {
    pub text: &'a mut Vec<u8>,
    pub trace: &'a Trace,
}

impl io::Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.text.extend_from_slice(bytes);
        self.trace.bytes_written.store(self.text.len(), Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
