//! Keeps the crates' dependencies in the order that `docs/architecture.md` gives.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// Each folder in `crates/`, with those whose crates it may use, in its tests too. One that is not here may use none.
const LAYERS: [(&str, &[&str]); 10] = [
    ("base", &["base"]),
    ("compiler", &["base", "compiler"]),
    ("tensorflow", &["base", "compiler", "tensorflow"]),
    ("tensorkiln", &["base", "compiler", "tensorflow"]),
    ("serve", &["tensorkiln"]),
    ("c", &["tensorkiln"]),
    ("cli", &["tensorkiln", "serve"]),
    ("pjrt", &["base", "compiler"]),
    ("python", &["tensorkiln", "cli", "pjrt"]),
    ("conformance", &["tensorkiln"]),
];

#[test]
fn each_crate_uses_only_the_layers_below_it() {
    let cargo = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .output();
    let workspace: Value = serde_json::from_slice(&cargo.unwrap().stdout).unwrap();
    let crates = Path::new(workspace["workspace_root"].as_str().unwrap()).join("crates");
    let layer_of = |path: &Value| {
        Some(Path::new(path.as_str()?).strip_prefix(&crates).ok()?.iter().next()?.to_str()?.to_owned())
    };
    let mut seen = Vec::new();
    for package in workspace["packages"].as_array().unwrap() {
        let Some(layer) = layer_of(&package["manifest_path"]) else { continue };
        let allowed = LAYERS.iter().find(|(name, _)| *name == layer).map_or(&[][..], |(_, allowed)| allowed);
        for dependency in
            package["dependencies"].as_array().unwrap().iter().filter(|it| it["path"].is_string())
        {
            let is_allowed = layer_of(&dependency["path"]).is_some_and(|used| allowed.contains(&&*used));
            assert!(is_allowed, "{} must not depend on {}", package["name"], dependency["name"]);
            seen.push(layer.clone());
        }
    }
    assert!(LAYERS.iter().all(|(layer, _)| seen.iter().any(|it| it == layer)), "only {seen:?} were checked");
}
