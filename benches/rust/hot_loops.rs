//! The loops that run once for each sample. Run them with `cargo bench -p mds-benches`.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, Throughput};
use mds_format::{Schema, Value};
use mds_reader::internal::{Job, Mix, Start, Worker};
use mds_reader::order::{OrderSettings, Weight, World};

fn order(criterion: &mut Criterion) {
    let mix = Arc::new(Mix::new(&[(vec![8192; 1024], Weight::Natural)], None, 0).unwrap());
    let mut group = criterion.benchmark_group("order");
    group.sample_size(10).throughput(Throughput::Elements(mix.samples()));
    for algorithm in ["py1e", "py1br", "py1s", "py2s"] {
        let mut settings = OrderSettings::default();
        settings.shuffle = true;
        settings.batch_size = 32;
        settings.shuffle_algo = algorithm.parse().unwrap();
        let job = Job::new(mix.clone(), settings, World::ALONE).unwrap();
        let plan = || job.plan(&Start::of_epoch(0)).unwrap();
        group.bench_function(format!("{algorithm}/pass"), |bench| bench.iter(plan));
        let plan = plan();
        group.bench_function(format!("{algorithm}/walk"), |bench| {
            bench.iter(|| plan.ids(Worker::ONLY).count())
        });
    }
}

fn sample(criterion: &mut Criterion) {
    let schema = Schema::new([("id", "int"), ("text", "str")]).unwrap();
    let text = "x".repeat(1000);
    let mut bytes = Vec::new();
    let values = [Value::Int(7), Value::Str(&text)];
    criterion.bench_function("sample/encode", |bench| {
        bench.iter(|| {
            bytes.clear();
            schema.encode(black_box(&values), &mut bytes)
        })
    });
    schema.encode(&values, &mut bytes).unwrap();
    bytes.truncate(4 + 8 + text.len());
    criterion
        .bench_function("sample/decode", |bench| bench.iter(|| schema.decode(black_box(&bytes))));
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    order(&mut criterion);
    sample(&mut criterion);
    criterion.final_summary();
}
