use clap::{Args, CommandFactory};
use clap_complete::Shell;
use tensorkiln::Result;

use crate::Arguments;
use crate::print::print_lines;

/// Print a script that lets a shell complete commands and options
#[derive(Args)]
#[command(after_help = "Examples:
  tensorkiln completions bash > ~/.local/share/bash-completion/completions/tensorkiln
  tensorkiln completions zsh > ~/.zfunc/_tensorkiln
  tensorkiln completions fish > ~/.config/fish/completions/tensorkiln.fish")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn execute(&self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "tensorkiln", &mut script);
        print_lines([String::from_utf8_lossy(&script).trim_end()])
    }
}
