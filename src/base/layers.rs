//! Imports point one way: down the list of layers, and without a cycle inside any folder.
//!
//! A re-export counts as an import of the file that defines the item. Tests are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Each may import those after it.
const LAYERS: &str = "cli library agent ui ops setup reset speedups clone tasks addons health provision \
    plan snapshot state image etcd kube node engine render kubeconfig pki config pipeline base";

type Module = Vec<String>;

fn sources(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// Returns the paths in a `use` tree such as `a::{b, c::d}`.
fn paths_in_tree(tree: &str) -> Vec<Module> {
    let mut prefixes = vec![Module::new()];
    let mut path = Module::new();
    let mut all = Vec::new();
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let words = piece.trim_end_matches(['{', '}', ',']).split("::");
        path.extend(words.filter_map(|word| word.split_whitespace().next()).map(str::to_owned));
        if piece.ends_with('{') {
            prefixes.push(path.clone());
            continue;
        }
        if Some(&path) != prefixes.last() {
            all.push(path);
        }
        if piece.ends_with('}') {
            prefixes.pop();
        }
        path = prefixes.last().unwrap().clone();
    }
    all
}

#[derive(Default)]
struct File {
    code: String,
    /// The paths of its `use` lines, and those that stand in its code.
    imports: Vec<Module>,
    exports: Vec<Module>,
}

fn parse(text: &str) -> File {
    let mut file = File::default();
    let before_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut lines = before_tests.lines().map(str::trim).filter(|line| !line.starts_with("//"));
    while let Some(line) = lines.next() {
        let after_visibility = line.strip_prefix("pub").and_then(|rest| rest.split_once(' '));
        let Some(start) = after_visibility.map_or(line, |(_, rest)| rest).strip_prefix("use ")
        else {
            file.code += &format!("{line}\n");
            continue;
        };
        let mut tree = start.to_owned();
        while !tree.ends_with(';') {
            tree += lines.next().unwrap();
        }
        let list = if after_visibility.is_some() { &mut file.exports } else { &mut file.imports };
        list.extend(paths_in_tree(tree.trim_end_matches(';')));
    }
    let words = file.code.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
    file.imports.extend(words.filter(|word| word.contains("::")).flat_map(paths_in_tree));
    file
}

struct Crate(BTreeMap<Module, File>);

impl Crate {
    fn read() -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let read = |path: PathBuf| {
            let parts = path.strip_prefix(&root).unwrap().with_extension("");
            let parts = parts.iter().map(|part| part.display().to_string());
            let module: Module = parts.filter(|part| part != "mod").collect();
            (module, parse(&std::fs::read_to_string(path).unwrap()))
        };
        Self(sources(&root).into_iter().map(read).collect())
    }

    /// Returns the file that defines what this path names in `own`, unless another crate does.
    fn resolve(&self, own: &[String], path: &[String]) -> Option<Module> {
        let ups = path.iter().take_while(|word| *word == "super").count();
        let (mut module, rest) = match path.first()?.as_str() {
            "crate" => (Module::new(), &path[1..]),
            "super" => (own[..own.len() - ups].to_vec(), &path[ups..]),
            "self" => (own.to_vec(), &path[1..]),
            _ if self.0.contains_key(&[own, &path[..1]].concat()) => (own.to_vec(), path),
            _ => return None,
        };
        for name in rest {
            let child = [&module[..], std::slice::from_ref(name)].concat();
            if !self.0.contains_key(&child) {
                return self.definer(&module, name).or(Some(module));
            }
            module = child;
        }
        Some(module)
    }

    /// Follows a module's re-export of this name, if it has one.
    fn definer(&self, module: &Module, name: &str) -> Option<Module> {
        let file = self.0.get(module)?;
        let defines = |other: &Module| {
            let kinds = ["struct", "enum", "const", "fn", "type", "trait"];
            let code = &self.0[other].code;
            let is_at = |at: usize| !code[at..].starts_with(|c: char| c.is_alphanumeric());
            let mut declarations = kinds.map(|kind| format!("pub {kind} {name}")).into_iter();
            declarations.any(|it| code.match_indices(&it).any(|(at, _)| is_at(at + it.len())))
        };
        file.exports.iter().find_map(|path| match path.last()?.as_str() {
            "*" => self.resolve(module, &path[..path.len() - 1]).filter(defines),
            last if last == name => self.resolve(module, path),
            _ => None,
        })
    }

    fn imports(&self) -> BTreeSet<(Module, Module)> {
        let is_test =
            |module: &Module| module.iter().any(|name| name == "tests" || name == "layers");
        let files = self.0.iter().filter(|(own, _)| !is_test(own));
        let of_file = files.flat_map(|(own, file)| {
            let imported = file.imports.iter().filter_map(|path| self.resolve(own, path));
            imported.map(|other| (own.clone(), other))
        });
        of_file.filter(|(own, other)| own != other && !other.is_empty()).collect()
    }
}

#[test]
fn imports_point_down_the_layers() {
    let rank = |module: &Module| {
        let rank = LAYERS.split_whitespace().position(|layer| layer == module[0]);
        rank.unwrap_or_else(|| panic!("{} is no layer", module[0]))
    };
    let imports = Crate::read().imports();
    let module = |path: &str| path.split("::").map(str::to_owned).collect::<Module>();
    // One import goes through a re-export, and one stands inline.
    assert!(imports.contains(&(module("ops::delete"), module("state::cluster"))));
    assert!(imports.iter().any(|(own, other)| own[0] == "cli" && other[0] == "agent"));
    for (own, other) in imports.iter().filter(|(own, _)| own[0] != "lib") {
        let names = [own, other].map(|module| module.join("::"));
        assert!(rank(own) <= rank(other), "{} imports {}", names[0], names[1]);
        let is_allowed = other[0] != "speedups" || ["ops", "speedups"].contains(&own[0].as_str());
        assert!(is_allowed, "{} imports {}", names[0], names[1]);
    }
}

/// Within a folder, a subfolder counts as one member, and so does the folder's own file.
#[test]
fn no_folder_has_a_cycle() {
    let mut edges = BTreeSet::new();
    for (own, other) in Crate::read().imports() {
        let shared = own.iter().zip(&other).take_while(|(a, b)| a == b).count();
        let member = |module: &Module| module[..module.len().min(shared + 1)].join("::");
        // A folder is also a member of its parent, where the same name must not stand for its own file.
        edges.insert(((shared, member(&own)), (shared, member(&other))));
    }
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|(start, _)| start == to) && before.iter().any(|(_, end)| end == from)
        });
        if edges.len() == before.len() {
            break;
        }
    }
    let lines: Vec<_> = edges.iter().map(|(from, to)| format!("{} -> {}", from.1, to.1)).collect();
    assert!(lines.is_empty(), "these imports are in or between cycles:\n{}", lines.join("\n"));
}
