//! The setup cache, when things go wrong and as files.

use std::os::unix::fs::FileExt;

use crate::support::{BUSYBOX, Cluster, Gate, OWN_HEADER, assert_contains};

const FLAGS: &str = "--config cluster.yaml --cache";
const HIT: &str = "Found the setup in the cache";

#[test]
#[ignore = "run by hack/matrix"]
fn an_entry_is_whole_or_a_miss() {
    let cluster = Cluster::reserve("entries");
    cluster.empty_setup_cache();
    let before = cluster.traces();
    let step = "{run: {command: [kubectl, create, configmap, made], inputs: []}}";
    cluster.write("cluster.yaml", format!("{OWN_HEADER}setup: [{step}]"));
    let entries = || cluster.kindrs("get snapshots").ok();
    // Returns what it said.
    let run = |flags: &str| {
        cluster
            .kindrs("run")
            .words(FLAGS)
            .words(flags)
            .words("-- kubectl get configmap made")
            .exits(0)
            .stderr
    };

    cluster.check("an interrupt while saving keeps the cluster, and leaves no entry", || {
        let gate = Gate::before(&cluster.path("gate.sock"), "pack-volume");
        let mut creating =
            cluster.creation_of(&cluster, FLAGS).env("DOCKER_HOST", &gate.engine).background();
        gate.await_request();
        creating.signal("INT");
        creating.await_stderr("nterrupt");
        drop(gate);
        assert_eq!(creating.wait(), Some(1), "{}", creating.stderr());
        cluster.kubectl("get configmap made").ok();
        assert_eq!(entries(), "");
        cluster.kindrs("delete cluster").ok();
        assert_eq!(cluster.traces(), before);
    });
    cluster.check("of two creates that race for an entry, both succeed", || {
        let rival = Cluster::reserve("entries-rival");
        let gates =
            ["a.sock", "b.sock"].map(|socket| Gate::before(&cluster.path(socket), "pack-volume"));
        let create = |(one, gate): (&Cluster, &Gate)| {
            cluster.creation_of(one, FLAGS).env("DOCKER_HOST", &gate.engine).background()
        };
        let racers = [(&cluster, &gates[0]), (&rival, &gates[1])].map(create);
        gates.iter().for_each(Gate::await_request);
        drop(gates);
        for mut racer in racers {
            assert_eq!(racer.wait(), Some(0), "{}", racer.stderr());
            assert!(!racer.stderr().contains("setup cache:"), "{}", racer.stderr());
        }
        assert_eq!(entries().lines().count(), 1);
        assert_eq!(cluster.docker("volume ls --quiet").ok().matches("kindrs-vault").count(), 1);
        cluster.kindrs("delete cluster").ok();
    });
    cluster.check("a damaged entry is a miss with a warning, and is made anew", || {
        let volume = cluster.docker("volume ls --quiet --filter name=kindrs-vault").ok();
        let spoil = cluster.docker("run --rm --volume").arg(format!("{volume}:/v")).arg(BUSYBOX);
        spoil.words("sh -c").arg("for file in /v/*.var.tar; do echo >>$file; done").ok();
        let said = run("--cache-dir files");
        assert!(said.contains("is damaged") && said.contains("Saved the setup"), "{said}");
        assert!(!said.contains(HIT), "{said}");
    });
    let file = cluster.path(&format!("files/{}.tar", entries()));
    cluster.check("its file serves an engine that lacks it", || {
        assert_eq!(cluster.empty_setup_cache(), 1);
        assert_contains(&run("--cache-dir files"), HIT);
    });
    cluster.check("the Rust API takes it too", || {
        let builder = kindrs::Cluster::builder().config_file(cluster.path("cluster.yaml")).cache();
        let made = futures::executor::block_on(builder.create()).unwrap();
        let label = r#"{{index .Config.Labels "io.kindrs.cloned"}}"#;
        assert_eq!(
            cluster
                .docker("inspect --format")
                .arg(label)
                .arg(format!("{}-control-plane", made.name()))
                .ok(),
            entries()
        );
    });
    cluster.check("a damaged file is a miss with a warning, and is written anew", || {
        cluster.empty_setup_cache();
        std::fs::File::options()
            .write(true)
            .open(&file)
            .unwrap()
            .write_all_at(b"spoilt", 100_000)
            .unwrap();
        let said = run("--cache-dir files");
        assert!(said.contains("is damaged") && !said.contains(HIT), "{said}");
        cluster.empty_setup_cache();
        cluster.kindrs("import snapshot").arg(&file).ok();
    });
    cluster.check("prune removes the entry", || {
        cluster.kindrs("prune --yes").ok();
        assert_eq!((entries(), cluster.traces()), (String::new(), before));
    });
}
