//! A mixture's counted streams, each of which gives all its tokens before it repeats one.
//!
//! Such a stream's rows are planned an [`epoch`] at a time. Every rank goes through all global rows
//! with a [`dealer`], which gives the stream's next planned row to each that falls to it, from the
//! [`runs`] of that row's lane. So all ranks know at which row an epoch or a stream ends, and a
//! state needs only the row at which each stream's epoch began. A rank then makes its own [`rows`].

mod dealer;
mod epoch;
mod rows;
mod runs;

pub(crate) use self::rows::CountedRows;
