//! Imports point one way: down the list of layers, and without a cycle inside any folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Each may import those after it. Modules that are not listed import none of these.
const LAYERS: [&str; 21] = [
    "cli",
    "library",
    "agent",
    "ui",
    "ops",
    "tasks",
    "services",
    "plan",
    "snapshot",
    "cache",
    "state",
    "image",
    "etcd",
    "kube",
    "node",
    "engine",
    "render",
    "kubeconfig",
    "pki",
    "config",
    "pipeline",
];

/// The folders in which files do not import each other in a circle.
const FLAT: [&str; 5] = ["ops", "tasks", "services", "plan", "state"];

type Module = Vec<String>;

fn sources(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The paths in a `use` tree such as `a::{b, c::d}`.
fn paths(tree: &str) -> Vec<Module> {
    let (mut prefixes, mut path, mut all) = (vec![Module::new()], Module::new(), Vec::new());
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let words = piece.trim_end_matches(['{', '}', ',']).split("::").map(str::trim);
        path.extend(words.filter(|word| !word.is_empty()).map(str::to_owned));
        if piece.ends_with('{') {
            prefixes.push(path.clone());
            continue;
        }
        all.push(path);
        if piece.ends_with('}') {
            prefixes.pop();
        }
        path = prefixes.last().unwrap().clone();
    }
    all
}

/// For each module, the modules of this crate that it imports outside its tests.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let module = |file: &PathBuf| -> Module {
        let parts = file.strip_prefix(&root).unwrap().with_extension("");
        parts.iter().map(|part| part.display().to_string()).filter(|part| part != "mod").collect()
    };
    let files: BTreeMap<_, _> =
        sources(&root).into_iter().map(|file| (module(&file), file)).collect();
    let of = |own: &Module, file: &PathBuf| {
        let text = std::fs::read_to_string(file).unwrap();
        let trees = text.split("\nuse ").skip(1).map(|rest| rest.split(';').next().unwrap());
        let resolve = |path: Module| {
            let ups = path.iter().take_while(|word| *word == "super").count();
            let mut path = match path.first()?.as_str() {
                "crate" => path[1..].to_vec(),
                "super" => [&own[..own.len() - ups], &path[ups..]].concat(),
                _ => return None,
            };
            while !files.contains_key(&path) {
                path.pop()?;
            }
            Some(path)
        };
        trees.flat_map(paths).filter_map(resolve).collect()
    };
    files.iter().map(|(own, file)| (own.clone(), of(own, file))).collect()
}

#[test]
fn imports_point_down_the_layers() {
    let rank = |module: &Module| {
        LAYERS.iter().position(|layer| *layer == module[0]).unwrap_or(LAYERS.len())
    };
    let imports = imports();
    assert!(
        imports[&vec!["ops".to_owned(), "create".to_owned()]].contains(&vec!["state".to_owned()])
    );
    for (module, imported) in
        imports.iter().filter(|(module, _)| !module.contains(&"tests".to_owned()))
    {
        for other in imported {
            assert!(
                rank(module) <= rank(other),
                "{} imports {}",
                module.join("::"),
                other.join("::")
            );
        }
    }
}

#[test]
fn no_folder_has_a_cycle() {
    let mut left = imports();
    left.retain(|module, _| FLAT.contains(&module[0].as_str()));
    while let Some(leaf) =
        left.iter().find(|(_, its)| its.iter().all(|other| !left.contains_key(other)))
    {
        let leaf = leaf.0.clone();
        left.remove(&leaf);
    }
    assert_eq!(left.keys().map(|module| module.join("::")).collect::<Vec<_>>(), [""; 0]);
}
