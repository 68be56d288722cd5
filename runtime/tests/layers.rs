//! Imports run one way, so that a reader who opens a folder knows what it may touch.

use std::fs;
use std::path::{Path, PathBuf};

const MODULES: [&str; 15] = [
    "bell",
    "error",
    "random",
    "site",
    "steps",
    "settings",
    "memory",
    "wire",
    "trace",
    "bootstrap",
    "link",
    "core",
    "progress",
    "api",
    "sim",
];
const CORE: [&str; 12] = [
    "peers",
    "queue",
    "table",
    "wakers",
    "names",
    "outbox",
    "transfer",
    "comm",
    "operations",
    "membership",
    "diagnose",
    "engine",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// Checks that no module of a folder names a later one. `prefix` is how paths to them start.
fn check(folder: &str, prefix: &str, order: &[&str]) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    assert_eq!(
        fs::read_dir(&folder).unwrap().count(),
        order.len() + 1,
        "a module of {folder:?} has no place"
    );
    for (place, module) in order.iter().enumerate() {
        for file in sources(&folder.join(module)) {
            let is_top =
                [folder.join(module).with_extension("rs"), folder.join(module).join("mod.rs")]
                    .contains(&file);
            let text = fs::read_to_string(&file).unwrap();
            let code =
                Vec::from_iter(text.lines().filter(|line| !line.trim_start().starts_with("//")))
                    .concat();
            for later in &order[place + 1..] {
                let names = |prefix: &str| {
                    [":", ";"].iter().any(|end| code.contains(&format!("{prefix}{later}{end}")))
                };
                assert!(!(names(prefix) || is_top && names("super::")), "{file:?} uses {later}");
            }
        }
    }
}

#[test]
fn each_module_uses_only_those_before_it() {
    check("src", "crate::", &MODULES);
    check("src/core", "crate::core::", &CORE);
}

#[test]
fn the_core_knows_no_link_and_no_clock() {
    for file in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/core")) {
        let text = fs::read_to_string(&file).unwrap();
        for name in ["crate::link", "Instant", "SystemTime", "std::thread", "std::fs", "rustix"] {
            assert!(!text.contains(name), "{file:?} uses {name}");
        }
    }
}
