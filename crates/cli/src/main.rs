use std::process::ExitCode;

fn main() -> ExitCode {
    tensorkiln_cli::main(std::env::args_os()).into()
}
