//! The words by which files and folders name a split.

/// Those for the samples to train on.
pub const TRAINING: [&str; 2] = ["train", "training"];
/// Those for the samples that are held out.
pub const HELD_OUT: [&str; 7] = ["dev", "eval", "test", "testing", "val", "valid", "validation"];
