//! JSON as Python's `json.dumps` spells it, which is how MDS stores it.

mod render;
mod respell;
mod spell;
mod type_note;
mod unwrap;

pub use render::{render_sample, render_sample_briefly, render_value, render_value_briefly};
pub use respell::{MAX_DEPTH, respell};
pub use spell::to_vec;
pub use spell::{acts_on_terminal, write_float, write_float_repr, write_readable_str};
pub use type_note::{NotedColumn, TypeNotes};
pub use unwrap::{as_numbers, as_text};
