use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};

use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::base::error::message;

const BY_HAND: &str = "\
# Mine.
apiVersion: v1
kind: Config
clusters:
  # Careful with this one.
  - name: prod
    cluster: {server: 'https://prod.test'} # via the VPN

# Who goes where.
contexts:
- name: prod
  context: {cluster: prod, user: '012'}
users:
- name: '012'
  user:
    token: hunter2
";

fn entry(cluster: &str) -> Entry {
    let key = "QUJD".repeat(500);
    let conf = json!({
        "clusters": [{"name": "k", "cluster": {"server": "https://inside:6443"}}],
        "users": [{"name": "admin", "user": {"client-key-data": key}}],
    });
    Entry::from_admin_conf(&conf.to_string(), cluster).unwrap()
}

fn file_with(text: &str) -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("config");
    fs::write(&path, text).unwrap();
    (dir, path)
}

fn content(path: &Path) -> Value {
    config::parse(&fs::read_to_string(path).unwrap()).unwrap().into()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn an_entry_is_named_as_kind_names_it_and_has_its_key_on_one_line() {
    let yaml =
        entry("a").with_server("https://[::1]:1").with_tls_server_name("n").to_yaml().unwrap();
    assert!(yaml.contains(&format!("client-key-data: {}\n", "QUJD".repeat(500))), "{yaml}");
    let config = Value::from(config::parse(&yaml).unwrap());
    assert_eq!(config["current-context"], "kind-a");
    assert_eq!(config["contexts"][0]["context"], json!({"cluster": "kind-a", "user": "kind-a"}));
    let cluster = json!({"server": "https://[::1]:1", "tls-server-name": "n"});
    assert_eq!(config["clusters"], json!([{"name": "kind-a", "cluster": cluster}]));
}

#[test]
fn merging_and_removing_gives_back_the_same_bytes() {
    for text in [BY_HAND.to_owned(), BY_HAND.replace('\n', "\r\n")] {
        let (dir, path) = file_with(&text);
        merge(Some(&path), &entry("a")).unwrap();
        assert_eq!(content(&path)["users"][1]["name"], "kind-a");
        remove(Some(&path), "a").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }
}

#[test]
fn refreshing_keeps_the_context_and_adds_nothing() {
    let text =
        entry("a").to_yaml().unwrap().replace("current-context: kind-a", "current-context: b");
    let (_dir, path) =
        file_with(&text.replace("    user: kind-a", "    user: kind-a\n    namespace: web"));
    refresh(Some(&path), &entry("a").with_server("https://new")).unwrap();
    refresh(Some(&path), &entry("")).unwrap();
    let config = content(&path);
    assert_eq!(
        config["clusters"],
        json!([{"name": "kind-a", "cluster": {"server": "https://new"}}])
    );
    assert_eq!(config["contexts"][0]["context"]["namespace"], "web");
    assert_eq!(config["current-context"], "b");
}

#[test]
fn a_file_that_is_not_understood_is_neither_changed_nor_quoted() {
    for text in
        ["token: 'hunter2", "hunter2", "users: hunter2", "a: 1\n---\nb: hunter2", "kind: Pod"]
    {
        let (_dir, path) = file_with(text);
        assert!(check(Some(&path)).is_err(), "{text}");
        let error = merge(Some(&path), &entry("a")).unwrap_err();
        assert!(!message(&error).contains("hunter2"));
        remove(Some(&path), "a").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

#[test]
fn a_broken_file_does_not_keep_the_entry_in_the_others() {
    let (_a, broken) = file_with("[kind-a");
    let (_b, sound) = file_with(&entry("a").to_yaml().unwrap());
    assert!(edit_where_named(&[broken, sound.clone()], "kind-a", |d| d.remove("kind-a")).is_err());
    assert_eq!(content(&sound)["users"], json!([]));
}

#[test]
fn links_and_the_groups_rights_survive_and_strangers_lose_theirs() {
    let dir = tempfile::tempdir().unwrap();
    let [link, real, twin] = ["link", "new/real", "twin"].map(|name| dir.path().join(name));
    symlink("new/real", &link).unwrap();
    check(Some(&link)).unwrap();
    merge(Some(&link), &entry("a")).unwrap();
    assert_eq!(mode(&real), 0o600);
    fs::set_permissions(&real, fs::Permissions::from_mode(0o644)).unwrap();
    merge(Some(&link), &entry("b")).unwrap();
    assert!(link.is_symlink());
    assert_eq!(mode(&real), 0o640);
    fs::hard_link(&real, &twin).unwrap();
    remove(Some(&link), "a").unwrap();
    assert_eq!(fs::read_to_string(&twin).unwrap().matches("kind-a").count(), 0);
    assert_eq!(content(&twin)["current-context"], "kind-b");
}

#[test]
fn a_special_file_is_written_to_and_not_replaced() {
    let dir = tempfile::tempdir().unwrap();
    let pipe = dir.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    check(Some(&pipe)).unwrap();
    remove(Some(&pipe), "a").unwrap();
    let path = pipe.clone();
    let reader = std::thread::spawn(|| fs::read_to_string(path).unwrap());
    merge(Some(&pipe), &entry("a")).unwrap();
    assert!(pipe.metadata().unwrap().file_type().is_fifo());
    assert_eq!(reader.join().unwrap(), entry("a").to_yaml().unwrap());
}

#[test]
fn the_target_is_the_first_file_that_exists_or_else_the_last() {
    let (_dir, path) = file_with("");
    let pick =
        |list: &str| target(candidates_from(None, Some(list.into()), Some("/h".into()))).unwrap();
    assert_eq!(pick(&format!("/no/a:{}:/no/b", path.display())), path);
    assert_eq!(pick("/no/a::/no/b:/no/a:"), Path::new("/no/b"));
    assert_eq!(pick(""), Path::new("/h/.kube/config"));
}

#[test]
fn concurrent_merges_lose_nothing() {
    let (_dir, path) = file_with(BY_HAND);
    std::thread::scope(|scope| {
        for n in 0..12 {
            let path = &path;
            scope.spawn(move || merge(Some(path), &entry(&n.to_string())).unwrap());
        }
    });
    assert_eq!(content(&path)["users"].as_array().unwrap().len(), 13);
}

fn foreign_items() -> impl Strategy<Value = Vec<Value>> {
    let text = "yes|null|0123|1e3|- a|#b|[ -~\n\té]{0,100}";
    let item = (text, text).prop_map(|(name, note)| json!({"name": name, "x": {"note": note}}));
    prop::collection::vec(item, 0..4)
}

proptest! {
    #![proptest_config(crate::base::seeded::config(96))]

    #[test]
    fn other_entries_never_change(
        items in foreign_items(),
        as_json: bool,
        steps in prop::collection::vec((any::<bool>(), "[ab]"), 1..5),
    ) {
        let start = json!({
            "apiVersion": "v1", "kind": "Config", "extra": items,
            "clusters": items, "contexts": items, "users": items,
        });
        let text = if as_json { start.to_string() } else { crate::base::yaml::to_string(&start).unwrap() };
        let (_dir, path) = file_with(&text);
        for (add, cluster) in steps {
            if add {
                merge(Some(&path), &entry(&cluster)).unwrap();
            } else {
                remove(Some(&path), &cluster).unwrap();
            }
            let users = content(&path)["users"].take();
            let ours = users.as_array().unwrap().iter().filter(|u| u["name"] == entry_name(&cluster));
            prop_assert_eq!(ours.count(), usize::from(add));
        }
        remove(Some(&path), "a").unwrap();
        remove(Some(&path), "b").unwrap();
        prop_assert_eq!(content(&path), start);
    }
}

#[test]
fn a_large_file_is_read_or_refused_for_its_size() {
    let users = (0..70_000).map(|number| format!("- {{name: u{number}, user: {{}}}}\n"));
    let (_dir, path) = file_with(&format!("users:\n{}", users.collect::<String>()));
    check(Some(&path)).unwrap();

    fs::File::options().write(true).open(&path).unwrap().set_len(33 << 20).unwrap();
    let error = merge(Some(&path), &entry("a")).unwrap_err();
    assert!(message(&error).ends_with("it is over the limit of 32 MiB"), "{error}");
}
