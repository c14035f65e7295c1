//! Batches, as a Rust trainer uses them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use mds_format::{Array, DType, Schema, Value};
use mds_reader::order::{OrderSettings, World};
use mds_reader::transform::{self, Context, Named, Transform};
use mds_reader::{BatchOptions, Dataset, DatasetOptions, Loader, Padding, Ragged, Stream};
use mds_store::{Options, Store};
use mds_writer::{Writer, WriterOptions};

/// Sample `n` has `n % 5 + 1` tokens, which are all `n`.
fn write(folder: &Path) {
    let schema = Schema::new([("text", "str"), ("tokens", "ndarray:uint16")]).unwrap();
    let mut options = WriterOptions::new(folder);
    options.size_limit = Some(500);
    let mut writer = Writer::create(schema, options).unwrap();
    for n in 0..100u16 {
        let text = n.to_string();
        let tokens = vec![n; usize::from(n % 5 + 1)];
        writer
            .write(&[
                ("text", Value::Str(&text)),
                ("tokens", Value::Array(Array::from_slice(&tokens))),
            ])
            .unwrap();
    }
    writer.finish().unwrap();
}

fn loader(stream: Stream) -> Loader {
    let settings = OrderSettings::default().shuffle(true).batch_size(8);
    Loader::new(
        Dataset::open(vec![stream], DatasetOptions::default()).unwrap(),
        settings,
        World::ALONE,
    )
    .unwrap()
}

fn padded_to_eight() -> BatchOptions {
    let mut options = BatchOptions::default();
    let mut padding = Padding::default();
    padding.value = (-1i8).into();
    padding.multiple_of = 8;
    options.ragged.insert("tokens".into(), Ragged::Pad(padding));
    options.casts.insert("tokens".into(), DType::I64);
    options
}

fn expected_tokens(ids: &[u64]) -> Vec<i64> {
    ids.iter()
        .flat_map(|&n| (0..8).map(move |at| if at <= n % 5 { n as i64 } else { -1 }))
        .collect()
}

#[test]
fn batches_have_the_order_and_the_checkpoints_of_samples() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path());
    let [mut samples, source] =
        [(); 2].map(|()| loader(Stream::local(folder.path())).next_epoch().unwrap());
    let mut batches = source.batches(&padded_to_eight()).unwrap();
    while let Some(batch) = batches.next().transpose().unwrap() {
        let ids: Vec<_> = samples.by_ref().take(8).map(|sample| sample.unwrap().id()).collect();
        assert_eq!((batch.ids(), batches.checkpoint()), (&ids[..], samples.checkpoint()));
        let tokens = batch.array("tokens").unwrap();
        assert_eq!(tokens.as_slice::<i64>().unwrap(), expected_tokens(&ids));
        assert!(tokens.shape() == [ids.len(), 8] && tokens.as_slice::<f64>().is_err());
        assert_eq!(batch.list("text").unwrap()[0].as_str(), Some(&*ids[0].to_string()));
    }
    assert!(samples.next().is_none());
}

#[test]
fn a_column_that_is_asked_for_as_another_kind_says_what_it_is() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path());
    let mut options = padded_to_eight();
    options.casts.insert("tokens".into(), mds_reader::transform::ArrayType::BFloat16);
    let batch =
        loader(Stream::local(folder.path())).batches(&options).unwrap().next().unwrap().unwrap();
    let tokens = batch.array("tokens").unwrap().as_bfloat16().unwrap();
    let tokens = Vec::from_iter(tokens.iter().map(|token| token.to_f32() as i64));
    assert_eq!(tokens, expected_tokens(batch.ids()));
    assert!(batch.array("attention_mask").unwrap().as_bfloat16().is_err());
    assert!(batch.array("text").is_err_and(|error| error.to_string().contains("Batch::list")));
}

/// Its one thread would deadlock, or panic, if the network needed the caller's runtime.
#[tokio::test]
async fn a_remote_is_read_inside_a_tokio_application() {
    let folder = tempfile::tempdir().unwrap();
    let data = folder.path().join("data");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    write(&data);
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let file = std::fs::read(data.join(&head[0].split(' ').nth(1).unwrap()[1..])).unwrap();
            let _ = socket.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &*file].concat());
        }
    });
    let remote = Store::open(&url, &Options::default()).unwrap();
    let samples = loader(Stream::remote(remote, folder.path().join("cache"))).next_epoch().unwrap();
    let batches = samples.batches(&padded_to_eight()).unwrap();
    assert_eq!(batches.map(|batch| batch.unwrap().ids().len()).sum::<usize>(), 100);
}

#[cfg(feature = "cuda")]
#[test]
fn a_gpu_gives_typed_views() {
    use std::process::Command;

    let folder = tempfile::tempdir().unwrap();
    // The loader reads its search path at the start, so the test runs itself again with the double.
    if std::env::var_os("DOUBLE_UPLOAD_US").is_none() {
        let mut build = Command::new("cc");
        build
            .args(["-shared", "-fPIC", "-pthread", "tests/cuda_double.c", "-o"])
            .arg(folder.path().join("libcuda.so.1"));
        let mut again = Command::new(std::env::current_exe().unwrap());
        again
            .arg("a_gpu_gives_typed_views")
            .env("LD_LIBRARY_PATH", folder.path())
            .env("DOUBLE_UPLOAD_US", "2000")
            .env("DOUBLE_READ_US", "4000");
        return assert!(build.status().unwrap().success() && again.status().unwrap().success());
    }
    write(folder.path());
    let gpu = mds_reader::gpu::open(0).unwrap();
    let stream = gpu.default_stream();
    let samples = loader(Stream::local(folder.path())).next_epoch().unwrap();
    // Each batch is dropped while its read is only queued, so its memory's next use must wait.
    let batches = samples.device_batches(&padded_to_eight(), &gpu).unwrap().map(Result::unwrap);
    let seen = Vec::from_iter(batches.map(|batch| {
        let view = batch.array("tokens").unwrap().view::<i64>(&stream).unwrap();
        (stream.clone_dtoh(&view).unwrap(), batch.ids().to_vec())
    }));
    stream.synchronize().unwrap();
    seen.iter().for_each(|(tokens, ids)| assert_eq!(*tokens, expected_tokens(ids)));
    assert_eq!(seen.iter().map(|(_, ids)| ids.len()).sum::<usize>(), 100);
}

/// Hands on a stored value under another name.
struct Rename;

impl Transform for Rename {
    fn apply<'a>(&self, values: Named<'a>, _: &Context<'_, '_>) -> transform::Result<Named<'a>> {
        Ok(values.into_iter().map(|(_, cell)| ("body".into(), cell)).collect())
    }

    fn identity(&self) -> String {
        "rename".into()
    }
}

#[test]
fn a_list_has_what_a_transform_gave_even_if_that_is_a_stored_value() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path());
    let mut options = padded_to_eight();
    options.transforms.add(["text"], [std::sync::Arc::new(Rename) as _]);
    let batch =
        loader(Stream::local(folder.path())).batches(&options).unwrap().next().unwrap().unwrap();
    assert_eq!(batch.list("body").unwrap()[0].as_str(), Some(&*batch.ids()[0].to_string()));
}
