//! Where keys in steps and tokens fall, as the batch size and the rows' length change.

use super::super::given::{Key, Schedule};
use super::super::history::phase_at;
use super::super::sampler::POINTS;
use super::super::{Clock, Milestone};
use crate::order::UNREACHED;

/// Each key has the first of two streams' share, in quarters.
fn schedule(keys: &[(&str, u64)], ramp: bool) -> Schedule {
    let key = |&(text, quarters): &(&str, u64)| Key {
        milestone: text.parse().unwrap(),
        shares: vec![POINTS / 4 * quarters, POINTS / 4 * (4 - quarters)],
    };
    let keys = keys.iter().map(key).collect();
    Schedule { labels: Vec::new(), keys, ramp, caps: Vec::new(), saved_counts: Default::default() }
}

/// Each phase's start, and the first stream's quarters there.
fn starts(schedule: &Schedule, clock: &Clock) -> Vec<(u64, u64)> {
    schedule.phases(clock).iter().map(|it| (it.start, it.shares[0] / (POINTS / 4))).collect()
}

fn packed(global_batch: u64, length: u64) -> Clock {
    let mut clock = Clock::new(global_batch);
    clock.set_length(0, 0, length);
    clock
}

#[test]
fn keys_are_read_and_written() {
    for (text, milestone) in [
        ("1_000", Milestone::Position(1000)),
        ("2t", Milestone::Position(2_000_000_000_000)),
        ("1 step", Milestone::Step(1)),
        (" 1.5K Steps ", Milestone::Step(1500)),
        ("900b tokens", Milestone::Tokens(900_000_000_000)),
    ] {
        assert_eq!(text.parse::<Milestone>().unwrap(), milestone);
        assert_eq!(milestone.to_string().parse::<Milestone>().unwrap(), milestone);
    }
    for text in ["", "steps", "10s", "-1 steps", "1.5 steps", "3 epochs", "1e30t tokens"] {
        assert!(text.parse::<Milestone>().is_err(), "{text}");
    }
}

#[test]
fn a_clock_counts_through_changes() {
    let mut clock = packed(8, 100);
    clock.set_batch(80, 80, 10, 20);
    clock.set_length(80, 80, 50);
    assert_eq!([79, 80, 119, 120].map(|row| clock.step_at(row)), [9, 10, 11, 12]);
    assert_eq!([80, 90].map(|row| clock.tokens_at(row)), [Some(8000), Some(8500)]);
    let keys = [Milestone::Step(9), Milestone::Step(12), Milestone::Tokens(8001)];
    assert_eq!(keys.map(|key| clock.position_of(key).unwrap()), [72, 120, 81]);
    assert_eq!(Clock::new(8).position_of(Milestone::Tokens(1)), None);
}

#[test]
fn skipped_positions_are_in_no_step() {
    let mut clock = Clock::new(8);
    clock.set_batch(120, 120, 10, 4);
    let positions = [76, 80, 100, 120, 126];
    assert_eq!(positions.map(|it| clock.steps_before(it)), [9.5, 10.0, 10.0, 10.0, 11.5]);
    assert_eq!(positions.map(|it| clock.step_at(it)), [9, 10, 10, 10, 11]);
    assert_eq!([9, 10, 11].map(|step| clock.start_of(step)), [72, 120, 124]);
}

#[test]
fn a_change_may_put_keys_in_another_order() {
    let schedule = schedule(&[("0", 0), ("200", 1), ("20 steps", 2), ("18k tokens", 3)], false);
    let mut clock = packed(8, 100);
    assert_eq!(starts(&schedule, &clock), [(0, 0), (160, 2), (180, 3), (200, 1)]);
    clock.set_batch(80, 80, 10, 20);
    clock.set_length(80, 80, 200);
    assert_eq!(starts(&schedule, &clock), [(0, 0), (130, 3), (200, 1), (280, 2)]);
}

#[test]
fn a_ramp_is_straight_in_the_later_keys_unit_and_keeps_its_past() {
    let mut clock = packed(8, 100);
    let in_steps = schedule(&[("0", 0), ("40 steps", 4)], true);
    let unchanged = in_steps.phases(&clock);
    clock.set_batch(80, 80, 10, 20);
    let phases = in_steps.phases(&clock);
    assert_eq!(phases[0], unchanged[0]);
    assert_eq!(starts(&in_steps, &clock), [(0, 0), (80, 1), (680, 4)]);
    let halfway = &phases[phase_at(&phases, 280).unwrap()];
    assert_eq!((halfway.key, halfway.on_line(2 * 200)[0]), (0, POINTS / 4 * 2));

    let in_tokens = schedule(&[("0", 0), ("16k tokens", 4)], true);
    assert_eq!(starts(&in_tokens, &clock), [(0, 0), (160, 4)]);
    clock.set_length(80, 80, 50);
    assert_eq!(starts(&in_tokens, &clock), [(0, 0), (80, 2), (240, 4)]);
}

#[test]
fn skipped_rows_are_those_of_the_unskipped_run_and_reach_no_key_for_good() {
    let mut clock = Clock::new(8);
    clock.set_batch(120, 120, 10, 8);
    let whole = schedule(&[("0", 0), ("12 steps", 4)], false);
    assert_eq!(starts(&whole, &clock), [(0, 0), (96, 4), (120, 0), (136, 4)]);
    assert_eq!(starts(&schedule(&[("12 steps", 4)], false), &clock), [(136, 4)]);
}

#[test]
fn what_a_bucket_has_read_stays() {
    let mut clock = Clock::new(8);
    clock.set_batch(80, 128, 10, 2);
    let schedule = schedule(&[("0", 0), ("20 steps", 4)], false);
    assert_eq!(starts(&schedule, &clock), [(0, 0), (128, 4)]);
}

#[test]
fn huge_numbers_saturate() {
    let last = format!("{} steps", UNREACHED - 1);
    let schedule = schedule(&[("0", 0), (&last, 4)], true);
    let mut clock = packed(1 << 48, u64::MAX);
    assert_eq!(starts(&schedule, &clock), [(0, 0), (UNREACHED - 1, 4)]);
    clock.set_batch(5, 5, u64::MAX, 1);
    clock.set_length(u64::MAX, u64::MAX, 1);
    assert_eq!(starts(&schedule, &clock), [(0, 0), (5, 4)]);
}
