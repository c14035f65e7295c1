use serde_json::json;

use super::*;
use crate::order::{BatchingMethod, Mixture};

fn arguments_of(job: &JobFile) -> serde_json::Value {
    serde_json::from_str(job.arguments()).unwrap()
}

fn refusal_of(text: &str) -> String {
    JobFile::parse(text).unwrap_err().to_string()
}

const OWN: &str = "
variables: {bucket: s3://data}
streams:
  web: {remote: '${variables.bucket}/web', local: cache/web}
  code: {remote: '${variables.bucket}/code', split: all}
split: train
mixture:
  phases:
    0: {web: 4, 1: 1}
    50_000: [1, 1]
    1.5m: {code: 1}
  max_epochs: 4
global_batch_size: 64
cache_limit: 1gb
pack: {length: 8192, method: best_fit}
";

#[test]
fn streams_keep_their_order_and_take_the_defaults() {
    let job = JobFile::parse(OWN).unwrap();
    let places = Vec::from_iter(job.streams.iter().map(|stream| stream.location().to_string()));
    assert_eq!(places, ["s3://data/web/train", "s3://data/code/all"]);
    let mut mixture = Mixture::new([("web", 4.0), ("1", 1.0)])
        .then(50_000, [1.0, 1.0])
        .then(1_500_000, [("code", 1.0)]);
    mixture.max_epochs = Some(crate::order::ByStream::All(4.0));
    assert_eq!(job.options.mixture, Some(mixture));
    assert_eq!(job.options.cache_limit, Some(1 << 30));
    assert_eq!(job.batch_size_on(8).unwrap(), Some(8));
    assert!(job.batch_size_on(7).is_err());
    let arguments = arguments_of(&job);
    assert_eq!(
        arguments["streams"][1],
        json!({"name": "code", "remote": "s3://data/code", "split": "all"})
    );
    assert!(arguments.get("pack").is_none());
    assert_eq!(job.batch_arguments(), r#"{"pack":{"length":8192,"method":"best_fit"}}"#);
}

#[test]
fn a_file_as_windows_saves_it_is_the_same() {
    let saved = format!("\u{feff}{}", OWN.replace('\n', "\r\n"));
    assert_eq!(
        JobFile::parse(&saved).unwrap().arguments(),
        JobFile::parse(OWN).unwrap().arguments()
    );
}

#[test]
fn llm_foundrys_keys_are_found_among_its_others() {
    let text = "
variables: {seed: 17, root: /data}
model: {name: mpt, size: '${what.only.the.trainer.knows}'}
global_train_batch_size: 256
train_loader:
  name: text
  num_workers: 8
  dataset:
    streams:
      wiki: {local: '${variables.root}/wiki', remote: null, proportion: 0.25}
      books: {local: '${variables.root}/books', proportion: 0.75}
    shuffle: true
    shuffle_seed: ${variables.seed}
    batching_method: stratified
    max_seq_len: 2048
";
    let on_the_platform = format!("name: run\nparameters:{}", text.replace('\n', "\n  "));
    for text in [text, &on_the_platform] {
        let job = JobFile::parse(text).unwrap();
        assert_eq!(job.streams[1].weight, Weight::Proportion(0.75));
        assert_eq!(job.streams[0].location().as_str(), "/data/wiki");
        assert_eq!((job.order.shuffle_seed, job.options.seed), (17, 17));
        assert_eq!(job.order.batching_method, BatchingMethod::Stratified);
        assert_eq!((job.workers, job.global_batch_size), (Some(8), Some(256)));
        assert!(arguments_of(&job).get("max_seq_len").is_none());
    }
}

#[test]
fn a_refusal_names_the_key() {
    for (text, message) in [
        ("local: a\nshufle: true", "`shufle`: there is no such setting"),
        ("local: a\nshuffle: yes please", "`shuffle`: it must be true or false"),
        ("local: a\nepoch_size: -5", "`epoch_size`: Unsupported"),
        ("streams: {web: {local: a, weight: 1}}", "`streams.web.weight`: there is no such"),
        ("streams: [{repeat: 2}]", "`streams.0`: no `remote` or `local`"),
        ("streams: [{local: a, repeat: 2, choose: 1}]", "at most one"),
        ("local: a\nmixture: {phases: {1k: [1], 1000: [1]}}", "two phases are at 1000"),
        ("local: a\nmixture: {phases: {0: heavy}}", "`mixture.phases`: it must be a number"),
        ("local: ${nowhere}", "`${nowhere}` names no key"),
        ("local: ${remote}\nremote: ${local}", "circle"),
        ("local: a\nlocal: b", "duplicate"),
        ("- a", "must have keys"),
        ("", "must have keys"),
    ] {
        assert!(refusal_of(text).contains(message), "{text}: {}", refusal_of(text));
    }
}

#[test]
fn a_file_that_multiplies_itself_is_refused() {
    let levels = (0..40).map(|level| {
        format!("  v{level}: ['${{variables.v{0}}}', '${{variables.v{0}}}']\n", level + 1)
    });
    let text = format!("local: a\nvariables:\n{}  v40: x", String::from_iter(levels));
    assert!(refusal_of(&text).contains("too many"));
}

#[test]
fn a_key_that_is_only_passed_on_has_a_type_too() {
    let keys = ["download_retry", "download_timeout", "keep_zip", "validate_hash"];
    let of_the_dataset = ["allow_unsafe_types", "parallel_fetches", "shared_cache_limit"];
    for key in keys.iter().chain(&of_the_dataset) {
        assert!(refusal_of(&format!("local: a\n{key}: maybe")).contains(&format!("`{key}`")));
    }
    for key in keys {
        let told = refusal_of(&format!("streams: [{{local: a, {key}: maybe}}]"));
        assert!(told.contains(&format!("`streams.0.{key}`")));
    }
    for key in ["on_mismatch", "shared_cache"] {
        assert!(refusal_of(&format!("local: a\n{key}: [b]")).contains(&format!("`{key}`")));
    }
}

#[test]
fn a_flag_means_what_its_word_says() {
    for (word, meaning) in [("no", false), ("'False'", false), ("off", false), ("yes", true)] {
        let job = JobFile::parse(&format!("local: a\nallow_unsafe_types: {word}")).unwrap();
        assert_eq!(arguments_of(&job)["allow_unsafe_types"], meaning);
    }
}

#[test]
fn a_missing_space_is_refused_and_shows_no_secret() {
    for (text, key) in [
        ("streams: [{local: a, split:hush}]", "`streams.0.split`"),
        ("streams: [{local: a, repeat: 1,5}]", "`streams.0.5`"),
        ("local: a\nshufle:", "`shufle`"),
        ("remote: s3://a\nstorage_options: {token:hush}", "`storage_options.token`"),
        ("remote: s3://a\nstorage_options:\n  token:hush", "`storage_options`"),
        ("remote: s3://a\nstorage_options: token=hush", "`storage_options`"),
        ("train_loader: {dataset: {local: a, split:hush}}", "`train_loader.dataset.split`"),
    ] {
        let told = refusal_of(text);
        assert!(told.contains(key) && !told.contains("hush"), "{told}");
    }
    assert!(JobFile::parse("local: a\nsplit:\nmixture:\nstorage_options:").is_ok());
}

#[cfg(feature = "in-place")]
#[test]
fn a_list_of_files_is_one_corpus() {
    let job = JobFile::parse("format: jsonl\nremote: [s3://a/x.jsonl, s3://a/y.jsonl]").unwrap();
    assert_eq!(job.streams[0].location().as_str(), "s3://a/{x.jsonl,y.jsonl}");
}
