//! Prepared images, on an image that behaves like kind's official ones.

use crate::support::{Cluster, assert_contains, eventually, same, setting};

fn volumes(cluster: &Cluster) -> String {
    cluster.docker("volume ls --quiet --filter label=io.kindrs.prepared").ok()
}

fn is_preparing(cluster: &Cluster) -> bool {
    !cluster.docker("ps --all --quiet --filter name=kindrs-cache-prepare").ok().is_empty()
}

fn empty(cluster: &Cluster) {
    eventually("earlier work", || same(is_preparing(cluster), false));
    cluster.docker("volume rm").words(&volumes(cluster)).output();
    assert_eq!(volumes(cluster), "");
}

fn links_to_cache(cluster: &Cluster, node: &str) -> bool {
    !cluster
        .on_node(node, "find /var/lib/containerd -maxdepth 4 -lname '*/prepared/*'")
        .ok()
        .is_empty()
}

#[test]
#[ignore = "part of hack/matrix"]
fn a_prepared_image_is_shared_and_no_cluster_depends_on_its_staying() {
    let (cluster, image) = (Cluster::reserve("cache"), setting("E2E_OFFICIAL"));
    let create =
        |flags| cluster.creation("kindrs", "").words(flags).arg("--image").arg(&image).ok();
    let build = || cluster.kindrs("build cache --image").arg(&image);
    let delete = || cluster.kindrs("delete cluster").ok();
    empty(&cluster);

    cluster.check("the flag leaves it empty", || {
        create("--no-cache --wait 0s");
        assert_eq!(volumes(&cluster), "");
    });
    delete();
    cluster.check(
        "a first create fills it afterwards, and what was killed is made anew, once",
        || {
            create("--wait 0s");
            assert!(!links_to_cache(&cluster, "control-plane"));
            let killed = volumes(&cluster);
            let helper = cluster.docker("ps --quiet --filter name=kindrs-cache-prepare").ok();
            cluster.docker("rm --force").arg(helper).ok();
            let mut both = [build().background(), build().background()];
            assert_eq!(both.each_mut().map(|build| build.wait()), [Some(0); 2]);
            let made = volumes(&cluster);
            assert!(made.lines().count() == 1 && made != killed, "{made}");
        },
    );
    delete();
    cluster.check("a damaged one is a miss", || {
        let damaged = volumes(&cluster);
        let truncate = "truncate -s 1 $(find /cache -name kube-apiserver -type f)";
        let run = cluster.docker("run --rm --network none --entrypoint bash --volume");
        run.arg(format!("{damaged}:/cache")).arg(&image).arg("-ec").arg(truncate).ok();
        create("");
        assert!(!links_to_cache(&cluster, "control-plane"));
        eventually("a new one", || same(is_preparing(&cluster), false));
        let made = volumes(&cluster);
        build().ok();
        assert!(made != damaged && made == volumes(&cluster), "{made}");
    });
    delete();

    create("");
    cluster.store_data("control-plane");
    cluster.check("nodes link to it, and still name their image", || {
        cluster.kindrs("create node").ok();
        for node in ["control-plane", "worker"] {
            assert!(links_to_cache(&cluster, node));
            assert_eq!(cluster.inspect(node, "{{.Config.Image}}"), image);
        }
        assert_contains(&cluster.kindrs("doctor").ok(), &format!("{image} (in use)"));
        assert!(!cluster.kindrs("prune --dry-run").ok().contains(&volumes(&cluster)));
    });
    cluster.check("a snapshot comes back after the cache was pruned", || {
        cluster.kindrs("create snapshot cached").ok();
        delete();
        cluster.kindrs("prune --yes").ok();
        assert_eq!(volumes(&cluster), "");
        cluster.kindrs("restore snapshot cached").ok();
        cluster.assert_data_kept();
    });
    cluster.kindrs("delete snapshot cached").ok();
}
