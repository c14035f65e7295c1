//! Builds the empty library with which `gpu/driver.rs` steers the loader to NVIDIA's real driver.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cuda")]
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        link_empty_library("libcuda.so.1", &[]);
        link_empty_library("libcuda.so", &["-Wl,--no-as-needed", "libcuda.so.1"]);
    }
}

#[cfg(feature = "cuda")]
fn link_empty_library(name: &str, needs: &[&str]) {
    let folder = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets this"));
    std::fs::write(folder.join("empty.c"), "typedef int nothing;\n").expect("OUT_DIR is writable");
    let mut link = cc::Build::new().get_compiler().to_command();
    link.current_dir(&folder).args(["-shared", "-nostdlib", "empty.c", "-o", name]);
    let status = link.arg(format!("-Wl,-soname,{name}")).args(needs).status();
    assert!(status.is_ok_and(|status| status.success()), "this failed: {link:?}");
}
