//! The files of a module build on each other in one direction.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The files of `module` that `file` imports from. A name that only a `mod.rs` has counts as that file's.
fn imports(file: &Path, module: &str, source: &Path) -> BTreeSet<PathBuf> {
    let text = std::fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]").next().unwrap();
    let paths = regex::Regex::new(&format!(r"\b(crate::{module}|super)((?:::\w+)*)(?:::\{{([^}}]*)\}})?")).unwrap();
    let mut imported = BTreeSet::new();
    for found in paths.captures_iter(code).filter(|found| !found[2].is_empty() || found.get(3).is_some()) {
        let depth = 1 + usize::from(file.ends_with("mod.rs"));
        let base = if &found[1] == "super" { file.ancestors().nth(depth).unwrap().into() } else { source.join(module) };
        for last in found.get(3).map_or("", |list| list.as_str()).split(',') {
            let steps = found[2].split("::").chain(last.trim().split("::")).filter(|step| !step.is_empty());
            let path =
                steps.fold(
                    base.clone(),
                    |path, step| if step == "super" { path.parent().unwrap().into() } else { path.join(step) },
                );
            imported.extend(
                path.ancestors()
                    .flat_map(|path| [path.with_extension("rs"), path.join("mod.rs")])
                    .find(|file| file.exists()),
            );
        }
    }
    imported
}

#[test]
fn no_files_form_a_circle() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for module in ["edge", "upstream", "auth", "config", "audit"] {
        let files = glob::glob(source.join(module).join("**/*.rs").to_str().unwrap()).unwrap().flatten();
        let mut left: BTreeMap<_, _> = files.map(|file| (file.clone(), imports(&file, module, &source))).collect();
        assert!(left.values().any(|imported| !imported.is_empty()));
        // A `mod.rs` exports the files beside it, so whatever imports from it closes a circle.
        let all: Vec<_> = left.keys().cloned().collect();
        for (file, imported) in left.iter_mut().filter(|(file, _)| file.ends_with("mod.rs")) {
            imported.extend(all.iter().filter(|other| *other != file && other.parent() == file.parent()).cloned());
        }
        while let Some(leaf) =
            left.keys().find(|file| left[*file].iter().all(|other| !left.contains_key(other))).cloned()
        {
            left.remove(&leaf);
        }
        assert!(left.is_empty(), "in or above a circle: {:#?}", left.keys());
    }
}
