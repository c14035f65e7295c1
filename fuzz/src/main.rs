//! The fuzzer of the target that `MDS_FUZZ` names, as `run` builds it.
#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
static TARGET: std::sync::LazyLock<&mds_fuzz::Target> = std::sync::LazyLock::new(|| {
    let name = std::env::var("MDS_FUZZ").expect("MDS_FUZZ names a target");
    mds_fuzz::TARGETS.iter().find(|target| target.name == name).expect("a known target")
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = std::env::args().skip(1).find(|argument| std::path::Path::new(argument).is_dir());
        for (number, seed) in (TARGET.seeds)().iter().enumerate().filter(|_| corpus.is_some()) {
            let path = format!("{}/seed-{number}", corpus.as_deref().unwrap_or_default());
            std::fs::write(path, seed).expect("the corpus is writable");
        }
    },
    |data: &[u8]| (TARGET.check)(data)
);

#[cfg(not(fuzzing))]
fn main() -> Result<(), &'static str> {
    Err("this has no fuzzer in it: use `make fuzz`")
}
