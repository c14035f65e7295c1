//! The `mds` command, as a library so that the Python package can install it too.

mod cat;
mod completions;
mod convert;
mod corpus;
mod doctor;
mod export;
mod index;
mod inspect;
mod job;
mod lines;
mod merge;
mod plan;
mod run;
mod serve;
mod show;
mod storage;
mod terminal;
mod trace;
mod verify;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use clap::Parser;

pub use crate::storage::Opener;
pub use crate::terminal::printable;

/// Make and look at MDS data sets, the format of MosaicML Streaming.
#[derive(Parser)]
#[command(name = "mds", bin_name = "mds", version)]
enum Command {
    Convert(Box<convert::Args>),
    Index(Box<index::Args>),
    Inspect(inspect::Args),
    Show(Box<show::Args>),
    Cat(cat::Args),
    Export(export::Args),
    Verify(verify::Args),
    Merge(merge::Args),
    Plan(Box<plan::Args>),
    Trace(Box<trace::Args>),
    Doctor(doctor::Args),
    Serve(serve::Args),
    Run(run::Args),
    Completions(completions::Args),
}

/// Runs a command line, program name first. Gives the exit code: 0, 1 for a failure, or 2 for
/// wrong usage.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    run_with(arguments, |url, options, _| mds_store::Store::open(url, options), None)
}

/// Like [`run`], for the Python package: with its kinds of store, and its folder.
pub fn run_with(
    arguments: impl IntoIterator<Item = OsString>,
    opener: Opener,
    package: Option<&Path>,
) -> u8 {
    terminal::show_warnings();
    let result = match Command::try_parse_from(arguments) {
        Ok(Command::Convert(args)) => args.run(opener),
        Ok(Command::Index(args)) => args.run(opener),
        Ok(Command::Inspect(args)) => args.run(opener),
        Ok(Command::Show(args)) => args.run(opener),
        Ok(Command::Cat(args)) => args.run(opener),
        Ok(Command::Export(args)) => args.run(opener),
        Ok(Command::Verify(args)) => args.run(opener),
        Ok(Command::Completions(args)) => args.run(),
        Ok(Command::Merge(args)) => args.run(opener),
        Ok(Command::Plan(args)) => args.run(opener),
        Ok(Command::Trace(args)) => args.run(opener),
        Ok(Command::Doctor(args)) => args.run(opener),
        Ok(Command::Serve(args)) => args.run(opener),
        Ok(Command::Run(args)) => args.run(package),
        Err(usage) => {
            // It quotes the argument that it didn't expect, which may be a signed URL.
            let text = usage.to_string();
            let shown = String::from_iter(text.lines().map(|line| printable(line) + "\n"));
            let _ = if usage.use_stderr() && shown != text {
                io::stderr().write_all(shown.as_bytes())
            } else {
                usage.print()
            };
            return usage.exit_code() as u8;
        }
    };
    match result {
        Ok(()) => 0,
        // Whoever reads the output, such as `head`, has seen enough.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe) =>
        {
            0
        }
        Err(error) => {
            terminal::report("error", format_args!("{error:#}"));
            1
        }
    }
}
