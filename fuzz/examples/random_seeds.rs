//! Adds random programs to the corpus of `hlo_text`.

use std::fs;
use std::path::Path;

use tensorkiln_hlo::{testing, text};

fn main() -> std::io::Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus/hlo_text");
    fs::create_dir_all(&folder)?;
    for seed in 0..1000 {
        let (program, constants) = text::print(&testing::random_program(seed).computation);
        if constants.is_empty() && program.len() < 3000 {
            fs::write(folder.join(format!("random-{seed}")), program)?;
        }
    }
    Ok(())
}
