//! Shuffles that are fitted to a cache by arithmetic, against the forecast of their real order.

use super::*;
use crate::order::{BatchingMethod, Mixture, Rng, ShuffleAlgo};

const GB: u64 = 1 << 30;

fn index_of(shards: impl Iterator<Item = (u64, u64)>) -> Index {
    let entries = shards.enumerate().map(|(at, (samples, bytes))| {
        serde_json::json!({
            "column_encodings": ["bytes"], "column_names": ["clip"], "column_sizes": [null],
            "compression": null, "format": "mds", "hashes": [], "size_limit": null,
            "raw_data": {"basename": format!("shard.{at:05}.mds"), "bytes": bytes, "hashes": {}},
            "samples": samples, "version": 2, "zip_data": null,
        })
    });
    let index = serde_json::json!({"shards": Vec::from_iter(entries), "version": 2});
    Index::from_json(index.to_string().as_bytes()).unwrap()
}

fn forecast(indexes: &[Index], scenario: &Scenario) -> Forecast {
    let streams = indexes.iter().map(|index| PlannedStream {
        name: None,
        index,
        weight: Weight::Natural,
        subset: None,
    });
    Forecast::of_streams(&Vec::from_iter(streams), scenario, |_, _| ()).unwrap()
}

/// How often a node fetches what it needs, at most.
fn fetches_per_shard(forecast: &Forecast) -> f64 {
    let of_node = |node: &NodeForecast| node.fetched[0] as f64 / node.needed as f64;
    forecast.nodes.iter().map(of_node).fold(0.0, f64::max)
}

fn with_settings(scenario: &Scenario, settings: &[String]) -> Scenario {
    let mut scenario = scenario.clone();
    let Scenario { order, cache_limit, .. } = &mut scenario;
    for (name, value) in settings.iter().map(|setting| setting.split_once('=').unwrap()) {
        match name {
            "shuffle_algo" => order.shuffle_algo = value.trim_matches('"').parse().unwrap(),
            "num_canonical_nodes" => order.num_canonical_nodes = value.parse().ok(),
            "shuffle_block_size" => order.shuffle_block_size = value.parse().ok(),
            "cache_limit" => *cache_limit = value.parse().ok(),
            _ => panic!("{name} is no setting"),
        }
    }
    scenario
}

fn one_shuffled_epoch(cache_limit: u64) -> Scenario {
    let mut scenario =
        Scenario { epochs: 1, cache_limit: Some(cache_limit), ..Scenario::default() };
    (scenario.order.shuffle, scenario.order.batch_size) = (true, 8);
    scenario
}

#[test]
fn three_terabytes_of_clips_come_once_through_a_cache_of_one() {
    let clips = [index_of(std::iter::repeat_n((200, GB), 3072))];
    let mut scenario = one_shuffled_epoch(1024 * GB);
    let upstream = forecast(&clips, &scenario);
    assert!(fetches_per_shard(&upstream) > 100.0 && upstream.fitted_block_size.is_none());
    let advised = forecast(&clips, &with_settings(&scenario, &upstream.fitting_settings));
    assert!(fetches_per_shard(&advised) == 1.0 && advised.fitting_settings.is_empty());

    scenario.mixture = Some(Mixture::new([1.0]));
    let fitted = forecast(&clips, &scenario);
    assert_eq!((fitted.fitted_block_size, fetches_per_shard(&fitted)), (Some(62_500), 1.0));
    scenario.order.shuffle_block_size = Some(4_000_000);
    let given = forecast(&clips, &scenario);
    assert!(fetches_per_shard(&given) > 100.0 && given.fitted_block_size.is_none());
    assert_eq!(given.fitting_settings, ["shuffle_block_size=62500"]);
}

#[test]
fn named_settings_and_fitted_blocks_fit() {
    let mut rng = Rng::new(5);
    let (mut advised, mut fitted) = (0, 0);
    for case in 0..70 {
        let mut draw = |among: &[u64]| among[rng.below(among.len() as u64) as usize];
        let (streams, nodes, parts) = (draw(&[1, 2, 3]), draw(&[1, 2]), draw(&[0, 1, 4]));
        // None is close to the 64 shards that `py1s` has open, where an estimate can't tell.
        let mut scenario = one_shuffled_epoch(draw(&[30, 45, 110]) * GB);
        scenario.nodes = nodes;
        scenario.order.num_canonical_nodes = (parts > 0).then_some(parts * nodes);
        let indexes = Vec::from_iter((0..streams).map(|_| {
            let samples = draw(&[16, 40]);
            let tenths = Vec::from_iter((0..600 / streams).map(|_| draw(&[7, 10, 13])));
            index_of(tenths.into_iter().map(|it| (samples * it / 10, GB * it / 10)))
        }));
        match case % 7 {
            0 => scenario.order.shuffle_algo = ShuffleAlgo::Py1br,
            1 => scenario.order.shuffle_algo = ShuffleAlgo::Py1s,
            2 => scenario.order.shuffle_algo = ShuffleAlgo::Naive,
            3 => scenario.order.batching_method = BatchingMethod::Stratified,
            4 => {
                // So that no stream begins a second epoch, and rightly comes again.
                let weights = Vec::from_iter(indexes.iter().map(|it| it.samples() as f64));
                scenario.mixture = Some(Mixture::new(weights));
            }
            5 => scenario.order.batching_method = BatchingMethod::PerStream,
            _ => {}
        }
        let before = forecast(&indexes, &scenario);
        fitted += u32::from(before.fitted_block_size.is_some());
        let settings = &before.fitting_settings;
        if settings.is_empty() {
            assert!(fetches_per_shard(&before) < 1.5, "nothing is named for {scenario:?}");
            continue;
        }
        let needed = before.least_limit.in_an_epoch;
        assert!(Some(needed) > scenario.cache_limit, "a false alarm for {scenario:?}");
        let after = forecast(&indexes, &with_settings(&scenario, settings));
        assert!(fetches_per_shard(&after) < 1.2, "{settings:?} for {scenario:?}");
        advised += 1;
    }
    assert!(advised > 30 && fitted == 10, "{advised} {fitted}");
}
