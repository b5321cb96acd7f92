//! Creates and deletes that share a kubeconfig.

use crate::support::{Cluster, sorted_lines};

/// Creates and then deletes clusters all at once, on the kubeconfig of the first.
pub fn share_a_kubeconfig(clusters: &[Cluster], meanwhile: impl FnOnce()) {
    let home = &clusters[0];
    let all = |command: &dyn Fn(&Cluster) -> crate::support::Cmd| {
        let start = |cluster| command(cluster).env("KUBECONFIG", home.path("kubeconfig"));
        let running: Vec<_> = clusters.iter().map(|cluster| start(cluster).background()).collect();
        for mut command in running {
            assert_eq!(command.wait(), Some(0), "{}", command.stderr());
        }
    };
    let contexts = || home.run("kubectl").words("config get-contexts --output name").ok();
    home.run("kubectl").words("config set-context other").ok();
    let before = home.traces();
    all(&|cluster| cluster.creation("kindrs", ""));
    let mut wanted: Vec<_> = clusters.iter().map(|c| format!("kind-{}", c.name)).collect();
    for context in &wanted {
        home.run("kubectl").words("get nodes --context").arg(context).ok();
    }
    wanted.push("other".to_owned());
    assert_eq!(sorted_lines(&contexts()), wanted);
    meanwhile();
    all(&|cluster| cluster.kindrs("delete cluster"));
    assert_eq!(contexts(), "other");
    assert_eq!(home.traces(), before);
}
