//! Every shell example of the README and the guides, run as it is written.

use sha2::{Digest, Sha256};

use crate::support::app::edit;
use crate::support::pages::examples;
use crate::support::{BUSYBOX, Cluster, ROOT, Swarm, VERSION, assert_contains, setting};

/// A home with a project whose image `app` serves the text `hello`.
fn project() -> Cluster {
    let home = Cluster::reserve("page");
    home.write("ha.yaml", include_str!("../../ha.yaml"));
    edit(&home, "hello");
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
        pub const GUIDES: &[&str] = &["install", "machines", $($page),*];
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
    host: "host" prints ["Directory listing"];
    ingress: "ingress" prints ["\napp-", "127.0.0.1:8443"];
    lifecycle: "lifecycle" prints ["kind-worker", "1 of 1 healthy"];
    loading: "loading" prints ["docker.io/library/app:dev"];
    registry: "registry" prints ["pod/app condition met", "localhost:5001"];
    reset: "reset" prints ["delete namespaces shop", "e2e    2      2"];
    services: "services" prints ["\napp\napp"];
    setup: "setup" prints ["app"];
    sleep: "sleep" prints [" asleep ", "kind-control-plane   Ready", "EXPIRES", "/shop"];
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
    let swarm = Swarm::up(3);
    let home = project();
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
    publish_crate(&home, &repo);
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

/// Lets `cargo binstall` in this home find the crate and its release at `repo`.
fn publish_crate(home: &Cluster, repo: &str) {
    let name = format!("kindrs-{VERSION}");
    let manifest = std::fs::read_to_string(format!("{ROOT}/Cargo.toml")).unwrap();
    let manifest =
        manifest.replacen("[package]\n", &format!("[package]\nrepository = {repo:?}\n"), 1);
    home.write(&format!("{name}/Cargo.toml"), manifest);
    home.write(&format!("{name}/src/main.rs"), include_str!("../../src/main.rs"));
    home.run("tar").words("-czf site/kindrs.crate").arg(&name).ok();
    let sum = hex::encode(Sha256::digest(std::fs::read(home.path("site/kindrs.crate")).unwrap()));
    let entry = serde_json::json!({
        "name": "kindrs", "vers": VERSION, "cksum": sum, "yanked": false, "deps": [], "features": {},
    });
    home.write("site/index/ki/nd/kindrs", entry.to_string());
    home.write("site/index/config.json", format!(r#"{{"dl": "{repo}/{{crate}}.crate"}}"#));
    let flags = format!(
        "--index sparse+{repo}/index/ --allow-insecure-http --no-confirm --disable-telemetry \
         --no-discover-github-token --strategies crate-meta-data"
    );
    let script = format!("#!/bin/sh\nexec {} \"$@\" {flags}\n", setting("E2E_BINSTALL"));
    home.write("bin/cargo-binstall", script);
    home.run("chmod").words("+x bin/cargo-binstall").ok();
}
