//! Which cluster a command takes when it is given no name.

use crate::support::{BUSYBOX, Cluster, assert_contains};

/// Needs the engine's only cluster, with a worker.
pub fn check(cluster: &Cluster) {
    let name = &cluster.name;
    let worker = cluster.node("worker");
    let unnamed = |words: &str| cluster.run("kindrs").words(words);
    cluster.check("without a name, a command that reads or adds takes the only cluster", || {
        let load = format!("load docker-image {BUSYBOX}");
        for words in ["get nodes", "get config", "status", "start cluster", "exec -- true", &load] {
            let said = unnamed(words).exits(0).stderr;
            assert_contains(&said, &format!("Using {name:?}, the only cluster."));
        }
        assert_contains(&unnamed("get nodes").ok(), &worker);
        assert_eq!(unnamed("get nodes --name kind").ok(), "");
        assert_eq!(cluster.run("kind").words("get nodes").ok(), "");
    });
    cluster.check("without a name, a command that stops or removes only names it", || {
        let state = || [cluster.container_ids(), cluster.inspect("worker", "{{.State.StartedAt}}")];
        let before = state();
        let delete_image = format!("delete image {BUSYBOX}");
        for words in ["stop cluster", "restart cluster", "restart workers", "delete workers"]
            .into_iter()
            .chain(["delete port 80", "renew certs", "upgrade cluster --image x", &delete_image])
        {
            assert_contains(&unnamed(words).exits(1).stderr, &format!("pass --name {name}"));
        }
        assert_contains(&unnamed("delete cluster").exits(0).stderr, &format!("--name {name}"));
        assert_eq!(state(), before);
        cluster.kindrs("status").ok();
    });
}
