//! Man pages and shell completions, from the parser's own definition. Only `execgated` links the generators.

use std::path::{Path, PathBuf};

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use execgate_client::{Result, cannot};

use crate::arguments::Action;

#[derive(Args)]
pub struct Options {
    /// The folder that holds man/, such as ~/.local/share
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

/// Where each shell looks, beneath a `share` folder.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "execgate"),
    (Shell::Zsh, "zsh/site-functions", "_execgate"),
    (Shell::Fish, "fish/vendor_completions.d", "execgate.fish"),
];

pub fn write(Options { folder }: Options) -> Result<u8> {
    write_into(&folder).map_err(cannot(&format!("write in {}", folder.display())))?;
    Ok(0)
}

fn write_into(share: &Path) -> std::io::Result<()> {
    let made = |name| {
        let folder = share.join(name);
        std::fs::create_dir_all(&folder).map(|()| folder)
    };
    clap_mangen::generate_to(Action::command(), made("man/man1")?)?;
    for (shell, folder, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Action::command(), "execgate", &mut script);
        std::fs::write(made(folder)?.join(name), script)?;
    }
    Ok(())
}
