//! Every shell example of the README and the guides, run as it is written.

use crate::support::{BUSYBOX, Cluster, ROOT, Swarm, VERSION, assert_contains, setting};
use crate::{daily, install};

/// A page's `sh` blocks. Its path is relative to the checkout.
pub fn examples(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{ROOT}/{page}")).unwrap();
    text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// A home with a project whose image `app` serves the text `hello`.
fn project() -> Cluster {
    let home = Cluster::reserve("page");
    home.write("ha.yaml", include_str!("../ha.yaml"));
    daily::edit(&home, "hello");
    home
}

/// Runs the examples in one shell, those of cargo from the checkout. Returns what they printed.
fn run(home: &Cluster, examples: &[String], repo: &str) -> String {
    home.empty_setup_cache();
    let before = home.traces();
    home.docker("tag").arg(BUSYBOX).arg("app").ok();
    let in_place = |example: &String| match example.starts_with("cargo ") {
        true => format!("(cd \"$CHECKOUT\"\n{example})\n"),
        false => example.clone(),
    };
    let mut shell = home.run("bash").env("REPO", repo).env("CHECKOUT", ROOT);
    for name in ["CARGO_HOME", "RUSTUP_HOME"] {
        shell = shell.env(name, setting(name));
    }
    let shell =
        shell.env("CARGO_NET_OFFLINE", "true").env("CARGO_INSTALL_ROOT", home.path("cargo"));
    let script: String = examples.iter().map(in_place).collect();
    let output = shell.words("-o pipefail -ec").arg(script).attempt();
    home.run("kindrs").words("delete clusters kind dev copy").ok();
    home.run("kindrs").words("delete snapshot ready").ok();
    home.empty_setup_cache();
    home.docker("rmi app app:dev localhost:5001/app").output();
    let output = output.unwrap_or_else(|story| panic!("{story}"));
    assert_eq!(home.traces(), before);
    output
}

/// A test for each guide, with what its examples have to print.
macro_rules! guides {
    ($($test:ident: $page:literal prints $parts:expr;)*) => {
        const GUIDES: &[&str] = &["install", "machines", $($page),*];
        $(
            #[test]
            #[ignore = "run by hack/matrix"]
            fn $test() {
                let output = run(&project(), &examples(concat!("docs/guides/", $page, ".md")), "");
                $parts.iter().for_each(|part| assert_contains(&output, part));
            }
        )*
    };
}

guides! {
    changes: "changes" prints ["create kind-worker", "v1.34.3"];
    clusters: "clusters" prints ["hostPort: 8080", "hello from the host", "dev-worker2"];
    faults: "faults" prints ["Fault: "];
    from_kind: "from-kind" prints ["kind v0.", "kind-control-plane"];
    ingress: "ingress" prints ["\napp-", "127.0.0.1:8443"];
    lifecycle: "lifecycle" prints ["kind-worker", "1 of 1 healthy"];
    loading: "loading" prints ["docker.io/library/app:dev"];
    registry: "registry" prints ["pod/app condition met", "localhost:5001"];
    services: "services" prints ["\napp\napp"];
    setup: "setup" prints ["app"];
    snapshots: "snapshots" prints ["\nprecious ", "copy-control-plane"];
    test_authors: "test-authors" prints [" Ready "];
    troubleshooting: "troubleshooting" prints ["engine", "logs"];
}

#[test]
#[ignore = "run by hack/matrix"]
fn readme() {
    let home = project();
    let mut examples = examples("README.md");
    // That one runs this test.
    examples.retain(|example| example != "hack/test\n");
    let output = run(&home, &examples, &home.publish_release());
    for part in ["Installed kindrs", "hello", "kind-worker3"] {
        assert_contains(&output, part);
    }
}

#[test]
#[ignore = "run by hack/matrix"]
fn machines() {
    let (swarm, home) = (Swarm::up(3), project());
    for (context, engine) in [("oak", 'a'), ("elm", 'b'), ("ash", 'c')] {
        let address = format!("host={}", Swarm::host(engine));
        home.docker("context create").arg(context).arg("--docker").arg(address).ok();
    }
    let mut examples = examples("docs/guides/machines.md");
    if !swarm.can_encrypt() {
        // As the page says for such a kernel.
        examples[0] =
            examples[0].replace("engines:", "networking: {encryptOverlay: false}\nengines:");
    }
    let output = run(&home, &examples, "");
    for part in ["full-size packets pass", "on    ash", "kind-worker4"] {
        assert_contains(&output, part);
    }
    swarm.assert_empty();
}

#[test]
#[ignore = "run by hack/matrix"]
fn installing() {
    let home = project();
    let repo = home.publish_release();
    install::publish_crate(&home, &repo);
    let [script, binstall, compile, completion] = &examples("docs/guides/install.md")[..] else {
        panic!("the page has other examples than this test knows");
    };
    for (example, program) in [
        (script, ".local/bin/kindrs"),
        (binstall, "cargo/bin/kindrs"),
        (compile, "cargo/bin/kindrs"),
    ] {
        home.run("rm").words("-rf cargo .local").ok();
        run(&home, std::slice::from_ref(example), &repo);
        assert_eq!(home.run(home.path(program)).words("version -q").ok(), VERSION);
    }
    assert_contains(&run(&home, &[completion.clone(), "complete -p".into()], ""), " kindrs");
}

#[test]
fn every_guide_has_its_test_and_no_other_kind_of_example() {
    for entry in std::fs::read_dir(format!("{ROOT}/docs/guides")).unwrap() {
        let path = entry.unwrap().path();
        assert!(GUIDES.contains(&path.file_stem().unwrap().to_str().unwrap()), "{path:?}");
        let text = std::fs::read_to_string(&path).unwrap();
        let mut languages = text.lines().filter_map(|line| line.strip_prefix("```"));
        // throwaway.rs checks the one in Rust.
        assert!(languages.all(|name| ["", "sh", "text", "rust"].contains(&name)), "{path:?}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = regex::Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap();
    let docs = walkdir::WalkDir::new(format!("{ROOT}/docs")).into_iter();
    let pages =
        docs.map(|entry| entry.unwrap().into_path()).chain([format!("{ROOT}/README.md").into()]);
    let mut broken = Vec::new();
    for page in pages.filter(|path| path.extension().is_some_and(|end| end == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        for (whole, [file, anchor]) in link.captures_iter(&text).map(|found| found.extract()) {
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_it = |line: &str| {
                let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                let plain = words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "");
                line.starts_with('#') && plain == anchor
            };
            let found = std::fs::read_to_string(target);
            if !found.is_ok_and(|text| anchor.is_empty() || text.lines().any(is_it)) {
                broken.push(format!("{}: {whole}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
