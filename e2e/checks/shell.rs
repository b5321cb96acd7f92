//! A shell in a node, and completions in the shell of the user.

use crate::support::{Cluster, assert_contains};

/// Returns what bash offers for the last word of `line`.
pub fn completions(cluster: &Cluster, line: &str) -> Vec<String> {
    let script = r#"
        source <("$1" completion bash)
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        [[ $(complete -p "$1") =~ -F\ ([^ ]+) ]] && "${BASH_REMATCH[1]}" "$1" "${*: -1}"
        printf '%s\n' "${COMPREPLY[@]}""#;
    let shell = cluster.run("bash").arg("-c").arg(script).arg("bash");
    line.split(' ')
        .fold(shell, |shell, word| shell.arg(word))
        .ok()
        .lines()
        .map(Into::into)
        .collect()
}

/// Needs the engine's only cluster, with a worker.
pub fn check(cluster: &Cluster) {
    let name = &cluster.name;
    let worker = cluster.node("worker");
    cluster.check("exec passes on input, both outputs and the exit code", || {
        assert_eq!(cluster.kindrs("exec -- hostname").ok(), cluster.node("control-plane"));
        assert_eq!(cluster.kindrs("exec worker").stdin("hostname").ok(), worker);
        let script = cluster
            .run("kindrs")
            .arg("exec")
            .arg(&worker)
            .words("-- sh -c")
            .arg("cat; echo bad >&2; exit 7");
        let text = "\0\x01 line\r\n".repeat(100_000);
        let output = script.stdin(&*text).exits(7);
        assert!(output.stdout == text);
        assert_eq!(output.stderr, "bad\n");
        assert_contains(&cluster.kindrs("exec nobody").exits(1).stderr, &worker);
        let closed = cluster.run("bash").arg("-c").arg("kindrs exec -- seq 999999999 | head -n 1");
        assert_eq!(closed.ok(), "1");
    });
    cluster.check("on a terminal, exec gives a shell of its size, and leaves it as it was", || {
        let session = "stty rows 31 cols 97; before=$(stty -g); kindrs exec; echo code $?; \
            [ $before = $(stty -g) ] && echo restored";
        let keys = "until [ \"$(stty size)\" = '31 97' ]; do sleep 0.1; done; tty; exit 3\n";
        let terminal = cluster.run("script").words("--quiet /dev/null --command").arg(session);
        let shown = terminal.stdin(keys).within_minutes(1).ok();
        for part in ["/dev/pts/", "code 3", "restored"] {
            assert_contains(&shown, part);
        }
    });
    cluster.check("completions offer the names of clusters and nodes", || {
        assert_eq!(completions(cluster, "kindrs status --name e2e"), [name.as_str()]);
        assert_eq!(completions(cluster, &format!("kindrs stop node {name}-w")), [&*worker]);
    });
}
