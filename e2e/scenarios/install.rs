//! Installing from a release.

use crate::support::pages::examples;
use crate::support::{Cluster, VERSION, assert_contains};

#[test]
fn the_script_installs_only_what_matches_its_checksum() {
    let home = Cluster::reserve("install");
    let repo = home.publish_release();
    let line = examples("README.md").remove(0);
    let install = || home.run("sh").arg("-c").arg(&line).env("REPO", &repo);
    let installed = || home.run("find").words(".local/bin -mindepth 1").ok();

    assert_contains(&install().ok(), "add that directory to your PATH");
    assert_eq!(home.run(home.path(".local/bin/kindrs")).words("version -q").ok(), VERSION);
    assert!(home.path(".local/share/man/man1/kindrs-exec.1").exists());

    home.write(".local/bin/kindrs", "earlier");
    let archive = home.run("find").words("site -name *.tar.gz").ok();
    home.run("truncate").words("--size -1").arg(&archive).ok();
    assert_contains(&install().exits(1).stderr, "does not match its checksum");
    home.run("rm").arg(format!("{archive}.sha256")).ok();
    assert_contains(&install().exits(1).stderr, "cannot download");
    assert_eq!(
        (installed(), home.read(".local/bin/kindrs")),
        (".local/bin/kindrs".into(), "earlier".into())
    );
}

#[test]
fn a_host_that_cannot_build_an_image_says_how_to_get_it() {
    let home = Cluster::reserve("no-apt");
    // No engine has a Debian layer of this suite, and this home has no cache.
    let build = home.run(home.path("bin/kindrs")).env("PATH", "/nowhere");
    let said = build.words("build node-image --containerd-suite none").exits(1).stderr;
    assert_contains(&said, "ERROR: building an image takes apt-get");
    assert_contains(&said, "docker save kindrs/node:v1.34.3 kindrs/haproxy:3.0 | docker load");
}
