//! The pulls of kindrs itself follow the field `registries`.

use crate::support::{BUSYBOX, Cluster, OWN_HEADER, Registry, assert_contains};

#[test]
fn our_own_pulls_use_mirrors_logins_and_cas() {
    let cluster = Cluster::reserve("pull");
    let registry = Registry::start(&cluster, 5443);
    registry.push(&cluster, BUSYBOX, "team/node");
    let create = |password: &str| {
        let config = format!(
            "{OWN_HEADER}nodes: [{{image: mirrored.invalid/team/node}}]\nregistries:\n\
             - {{host: mirrored.invalid, mirrors: ['{0}']}}\n\
             - {{host: '{0}', username: ci, password: {password}, ca: {{path: 5443.pem}}}}",
            registry.host
        );
        cluster.creation("kindrs", &config).exits(1).stderr
    };
    assert_contains(&create("wrong"), &format!("from {}", registry.host));
    // Only an image that has arrived can be found wanting.
    let second = create(Registry::PASSWORD);
    let id = |image: &str| cluster.docker("image inspect --format {{.Id}}").arg(image).attempt();
    let pulled = id("mirrored.invalid/team/node");
    cluster.docker("rmi mirrored.invalid/team/node").output();
    assert_contains(&second, "not a node image");
    assert_eq!(pulled, id(BUSYBOX));
}
