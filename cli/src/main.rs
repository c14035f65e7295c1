//! The `mds` command.

fn main() -> std::process::ExitCode {
    mds_cli::run(std::env::args_os()).into()
}
