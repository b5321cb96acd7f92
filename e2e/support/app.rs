//! The project of the README's quick start.

use super::{BUSYBOX, Cluster};

pub const URL: &str = "http://app.localhost";

/// Makes the working directory a project whose image serves `text`.
pub fn edit(cluster: &Cluster, text: &str) {
    cluster.write("page", text);
    cluster.write(".dockerignore", "*\n!page\n");
    cluster.write(
        "Dockerfile",
        format!("FROM {BUSYBOX}\nRUN rm /www/index.html\nCOPY page /www/index.html\n"),
    );
}
