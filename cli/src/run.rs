use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;

/// Run a command in which `import streaming` gives this library.
///
/// The Python programs that it starts are covered too, such as torchrun's ranks and spawned
/// workers, and mosaicml-streaming may stay installed.
#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments, after `--`.
    #[arg(
        required = true,
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "COMMAND"
    )]
    command: Vec<OsString>,
}

impl Args {
    /// Returns only if the command can't be started.
    pub fn run(self, package: Option<&Path>) -> anyhow::Result<()> {
        let alias = package.map_or_else(find_package, |path| Ok(path.into()))?.join("_alias");
        let mut path = std::env::join_paths([&alias])
            .with_context(|| format!("{} can't go on PYTHONPATH", alias.display()))?;
        // An empty entry would add the working directory.
        if let Some(others) = std::env::var_os("PYTHONPATH").filter(|others| !others.is_empty()) {
            path.extend([":".as_ref(), others.as_os_str()]);
        }
        let program = &self.command[0];
        let failure = Command::new(program).args(&self.command[1..]).env("PYTHONPATH", path).exec();
        Err(failure).with_context(|| format!("{} can't be started", program.display()))
    }
}

/// Where the Python package is, when this program is not the one that it installs.
fn find_package() -> anyhow::Result<PathBuf> {
    let code = "import mds_streaming, os; os.write(1, os.fsencode(mds_streaming.__path__[0]))";
    let found = Command::new("python3")
        .args(["-c", code])
        .output()
        .ok()
        .filter(|output| output.status.success());
    let found = found
        .context("`mds run` needs the Python package, and python3 can't import mds_streaming")?;
    Ok(OsString::from_vec(found.stdout).into())
}
