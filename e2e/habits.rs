//! What people expect from other tools: flags for a file, a shell in a node, names that complete.

use crate::support::{BUSYBOX, Cluster, Pod, assert_contains, service};

/// What bash offers for the last word of `line`.
fn completions(cluster: &Cluster, line: &str) -> Vec<String> {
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
    let (name, worker) = (&cluster.name, cluster.node("worker"));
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
        let (before, delete_image) = (state(), format!("delete image {BUSYBOX}"));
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
    cluster.check("exec passes on input, both outputs and the exit code", || {
        assert_eq!(cluster.kindrs("exec -- hostname").ok(), cluster.node("control-plane"));
        assert_eq!(cluster.kindrs("exec worker").stdin("hostname").ok(), worker);
        let script =
            unnamed("exec").arg(&worker).words("-- sh -c").arg("cat; echo bad >&2; exit 7");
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

#[test]
fn completions_offer_commands_but_not_the_agent() {
    let home = Cluster::reserve("completions");
    assert_eq!(completions(&home, "kind load d"), ["docker-image"]);
    assert_eq!(completions(&home, "kindrs a"), ["apply"]);
}

#[test]
fn flags_stand_in_for_a_config() {
    let cluster = Cluster::reserve("flags");
    cluster.write("my data/note", "from the host");
    let create = cluster.kindrs("create cluster --workers 1 -p 18400:30400 --mount");
    create.arg("my data:/data:ro").ok();
    cluster.check("the port and the mount work", || {
        assert_eq!(cluster.kindrs("exec worker -- cat /data/note").ok(), "from the host");
        assert_contains(&cluster.kindrs("exec -- touch /data/new").exits(1).stderr, "Read-only");
        cluster.load_busybox();
        cluster.start(&[Pod::named("web").build()]);
        let ports = serde_json::json!([{"port": 8080, "nodePort": 30400}]);
        cluster.apply(&[service("web", serde_json::json!({"type": "NodePort", "ports": ports}))]);
        cluster.assert_shows("http://127.0.0.1:18400", "web");
    });
    cluster.check("get config prints the matching file", || {
        cluster.write("cluster.yaml", cluster.kindrs("get config").ok());
        assert_contains(&cluster.read("cluster.yaml"), "hostPort: 18400");
        assert_contains(&cluster.kindrs("apply -f cluster.yaml").exits(0).stderr, "Nothing to do");
    });
    cluster.check("exec in a stopped node says how to start it", || {
        cluster.docker("kill").arg(cluster.node("worker")).ok();
        assert_contains(&cluster.kindrs("exec worker").exits(1).stderr, "kindrs start cluster");
    });
    cluster.check("completions offer the names of snapshots", || {
        cluster.kindrs("create snapshot e2e-flags").ok();
        let offered = completions(&cluster, "kindrs restore snapshot e2e-f");
        cluster.kindrs("delete snapshot e2e-flags").ok();
        assert_eq!(offered, ["e2e-flags"]);
    });
}
