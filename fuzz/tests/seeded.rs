//! Each fuzz target, on its seeds with a few bytes changed.

use mds_fuzz::TARGETS;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

#[test]
fn changed_seeds_pass_every_check() {
    let byte = prop_oneof![any::<u8>(), select(&b"\0\x01\xff09-.,:;/@?%\"\\\n[]{}e"[..])];
    let edits = prop::collection::vec((any::<Index>(), 0..3usize, prop::option::of(byte)), 0..4);
    for target in TARGETS {
        let is_slow = ["inputs", "token-files", "saved-indexes", "jpeg-tiles", "peers"]
            .contains(&target.name);
        let cases = if is_slow { 1000 } else { 5000 };
        let rng_seed = RngSeed::Fixed(1);
        let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
        let inputs = (select((target.seeds)()), edits.clone()).prop_map(|(mut input, edits)| {
            for (at, removed, added) in edits {
                let at = at.index(input.len() + 1);
                input.splice(at..input.len().min(at + removed), added);
            }
            input
        });
        let check = |input: Vec<u8>| {
            (target.check)(&input);
            Ok(())
        };
        TestRunner::new(config).run(&inputs, check).expect(target.name);
    }
}
