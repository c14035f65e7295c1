use std::io::{self, Write};

use clap::CommandFactory;

/// Print a script that makes a shell complete this command.
///
/// For bash: source <(mds completions bash)
#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        // The library panics if it can't write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Command::command(), "mds", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
