//! Lists the presets, so that a new one is a file in `policies/` and nothing else.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=policies");
    let folder = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("policies");
    let mut files =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<PathBuf>, std::io::Error>>()?;
    files.sort();
    let preset = |file: &PathBuf| {
        let name = file.file_name()?.to_str()?.strip_suffix(".toml")?;
        Some(format!("(\"builtin:{name}\", include_str!({file:?})),"))
    };
    let presets: String = files.iter().filter_map(preset).collect();
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("presets.rs"), format!("&[{presets}]"))?)
}
