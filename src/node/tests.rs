//! Tests against a real engine: `hack/engine run cargo test --lib -- --ignored`.

use std::net::Ipv4Addr;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Files, Node};
use crate::base::deadline;
use crate::base::error::message;
use crate::config::KubernetesVersion;
use crate::engine::{ContainerSpec, Engine, NameInUse, Port, PortInUse, Privileges, State};

fn spec() -> ContainerSpec {
    ContainerSpec {
        name: format!("kindrs-test-{:08x}", rand::random::<u32>()),
        image: std::env::var("E2E_IMAGE")
            .unwrap_or(format!("kindrs/node:v{}", KubernetesVersion::DEFAULT.likely())),
        entrypoint: Some(vec!["sleep".into(), "600".into()]),
        ..ContainerSpec::default()
    }
}

/// Runs a test on a new container that has not started, and removes that whatever happens.
async fn with_node(spec: ContainerSpec, test: impl AsyncFnOnce(&Node)) {
    let engine = Engine::connect().await.unwrap();
    let id = engine.create_container(&spec).await.unwrap();
    let node = Node::new(engine.clone(), id, &spec.name);
    let outcome = AssertUnwindSafe(test(&node)).catch_unwind().await;
    engine.remove(node.id()).await.unwrap();
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
}

async fn eventually(node: &Node, condition: &str) {
    let script =
        format!("for _ in {{1..200}}; do {condition} && exit; sleep 0.1; done; ps ax; false");
    node.command(["bash", "-c", &script]).run().await.unwrap();
}

#[tokio::test]
#[ignore = "needs an engine with the node image"]
async fn commands_get_their_input_and_report_their_failures() {
    with_node(spec(), async |node| {
        node.engine().start(node.id()).await.unwrap();
        let text = "0123456789".repeat(1 << 20);
        assert!(node.command(["cat"]).stdin_stream(input(&text)).run().await.unwrap() == text);
        assert_eq!(node.command(["cat"]).run().await.unwrap(), "");
        let output = node.command(["sh", "-c", "echo a; echo b >&2; exit 3"]).output();
        let output = output.await.unwrap();
        assert_eq!((output.code, &*output.stdout, &*output.stderr), (3, "a\n", "b\n"));

        let unread = node
            .command(["sh", "-c", "echo why >&2; exit 4"])
            .stdin_stream(input(&text))
            .run()
            .await;
        let expected =
            format!("`sh -c 'echo why >&2; exit 4'` failed on {}: exit code 4\n  why", node.name());
        assert_eq!(message(&unread.unwrap_err()), expected);
        assert!(node.command(["no-such-program"]).run().await.is_err());
        let slow = node.command(["sleep", "60"]).deadline(Duration::from_secs(1)).run().await;
        assert!(message(&slow.unwrap_err()).contains("gave up"));
        let broken = futures::stream::iter([Err(std::io::Error::other("torn"))]);
        let broken = node.command(["cat"]).stdin_stream(broken).run().await;
        assert!(message(&broken.unwrap_err()).contains("torn"));
        let many = (0..14).map(|_| node.command(["sleep", "1"]).run());
        futures::future::try_join_all(many).await.unwrap();
    })
    .await;
}

#[tokio::test]
#[ignore = "needs an engine with the node image"]
async fn a_reused_exec_runs_commands_as_their_own_would() {
    with_node(spec(), async |plain| {
        plain.engine().start(plain.id()).await.unwrap();
        let node = plain.reusing_execs();
        let commands: [&[&str]; 5] = [
            &["printf", "[%s]", "", "a b", "$HOME;*\\", "two\nlines\n", "-n", "é"],
            &["sh", "-c", "echo a; printf b >&2; exit 203"],
            &["cat"],
            &["seq", "300000"],
            &["sh", "-c", "kill -9 $$"],
        ];
        for args in commands {
            let own = plain.command(args).output().await.unwrap();
            let reused = node.command(args).output().await.unwrap();
            assert!((own.code, &own.stdout) == (reused.code, &reused.stdout), "{args:?}");
            assert!(reused.stderr.starts_with(&own.stderr), "{args:?}");
        }
        let parent = async || node.command(["sh", "-c", "echo $PPID"]).run().await.unwrap();
        assert_eq!(parent().await, parent().await);
        assert!(node.command(["no-such-program"]).run().await.is_err());

        // What a command prints after its deadline does not reach the next one.
        let slow = node.command(["sh", "-c", "sleep 1; echo late"]);
        assert!(slow.deadline(Duration::from_millis(100)).run().await.is_err());
        let next = node.command(["sh", "-c", "sleep 2; echo next"]).run().await;
        assert_eq!(next.unwrap(), "next\n");
        drop(node);
        eventually(plain, "[ $(pgrep -cx bash) = 1 ]").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs an engine with the node image"]
async fn files_move_before_the_start_and_leave_directories_alone() {
    with_node(ContainerSpec { volumes: vec!["/var/tmp".into()], ..spec() }, async |node| {
        let files = Files::new()
            .file("/var/tmp/new/a", 0o600, "a")
            .file("/lib/b", 0o755, "b")
            .symlink("/lib/c", "../../var/tmp/new/a")
            .symlink("/dangling", "/nowhere");
        node.write(&files).await.unwrap();
        assert_eq!(node.read("/lib/c").await.unwrap().unwrap(), b"a");
        assert_eq!(node.read("/no/such").await.unwrap(), None);
        assert_eq!(node.read("/dangling").await.unwrap(), None);
        assert!(node.read("/etc/apt").await.is_err());
        node.engine().start(node.id()).await.unwrap();
        let stat = ["stat", "-c%A", "/lib", "/var/tmp", "/var/tmp/new", "/var/tmp/new/a"];
        let modes = node.command(stat).run().await.unwrap();
        assert_eq!(modes, "lrwxrwxrwx\ndrwxrwxrwt\ndrwxr-xr-x\n-rw-------\n");
        node.engine().remove(node.id()).await.unwrap();
        assert!(node.read("/lib/b").await.is_err());
    })
    .await;
}

#[tokio::test]
#[ignore = "needs an engine with the node image"]
async fn a_tunnel_carries_bytes_and_leaves_no_process() {
    let echo = "socket(L, 2, 1, 0); bind(L, pack('Sn x12', 2, 7)); listen(L, 9); print qq(up\n); close STDOUT;
        while (accept(C, L)) { syswrite(C, $_) while sysread(C, $_, 65536) && !/q/; close C }";
    let entrypoint = Some(["perl", "-e", echo].map(String::from).into());
    with_node(ContainerSpec { entrypoint, ..spec() }, async |node| {
        let engine = node.engine();
        engine.start(node.id()).await.unwrap();
        engine.await_log_line(node.id(), |line| line == "up", deadline::secs(30)).await.unwrap();
        let no_relay = "[ $(pgrep -cx 'cat|bash') = 1 ]";
        let refused = node.dial("127.0.0.1", 8).await.map(drop).unwrap_err();
        assert!(message(&refused).ends_with("port 8: connection refused"), "{refused:?}");

        // Opening involves several processes, and one success would not rule out a race.
        for _ in 0..40 {
            let mut tunnel = node.dial("127.0.0.1", 7).await.unwrap();
            tunnel.write_all(b"a").await.unwrap();
            assert_eq!(tunnel.read_u8().await.unwrap(), b'a');
        }

        let sent: Vec<u8> = (0..=255).filter(|&byte| byte != b'q').cycle().take(4 << 20).collect();
        let mut received = vec![0; sent.len()];
        let (mut reader, mut writer) = tokio::io::split(node.dial("127.0.0.1", 7).await.unwrap());
        let write = async { writer.write_all(&sent).await.and(writer.flush().await) };
        tokio::try_join!(write, reader.read_exact(&mut received)).unwrap();
        assert!(received == sent);
        drop((reader, writer));
        eventually(node, no_relay).await;

        let mut tunnel = node.dial("127.0.0.1", 7).await.unwrap();
        tunnel.write_all(b"q").await.unwrap();
        eventually(node, no_relay).await;
        assert_eq!(tunnel.read(&mut received).await.unwrap(), 0);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs an engine with the node image"]
async fn only_the_current_start_counts_as_ready() {
    let script =
        "if [ -e /again ]; then echo broken; exit 1; fi; touch /again; echo ready; exec sleep 600";
    let entrypoint = Some(["sh", "-c", script].map(String::from).into());
    with_node(ContainerSpec { entrypoint, tty: true, ..spec() }, async |node| {
        let engine = node.engine();
        let id = node.id();
        let ready = || engine.await_log_line(id, |line| line == "ready", deadline::secs(30));
        engine.start(id).await.unwrap();
        ready().await.unwrap();
        engine.stop(id, Duration::ZERO).await.unwrap();
        engine.start(id).await.unwrap();
        let error = message(&ready().await.unwrap_err());
        assert!(error.contains("stopped") && error.ends_with("broken"), "{error}");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs an engine with the node image"]
async fn a_node_is_privileged_and_its_name_and_port_are_its_own() {
    let network = Engine::connect().await.unwrap().ensure_network("kind").await.unwrap();
    let host_ip = Ipv4Addr::LOCALHOST.into();
    let first = ContainerSpec {
        privileges: Privileges::Node,
        network: Some(network.name),
        ports: vec![Port { container: 80, protocol: "tcp".into(), host_ip, host_port: None }],
        ..spec()
    };
    with_node(first.clone(), async |node| {
        let engine = node.engine();
        assert!(engine.create_container(&first).await.unwrap_err().is::<NameInUse>());
        engine.start(node.id()).await.unwrap();
        eventually(
            node,
            "[ -c /dev/kmsg -a -w /sys/fs/cgroup -a -w /proc/sys/net/ipv4/ip_forward ]",
        )
        .await;
        let container = engine.inspect(node.name()).await.unwrap();
        assert_eq!(container.state, State::Running);
        let address = std::net::IpAddr::from(container.ipv4.unwrap());
        assert!(network.subnets.iter().any(|subnet| subnet.contains(&address)));
        assert!(engine.usage(node.id()).await.unwrap().memory_bytes > 0);
        let second =
            ContainerSpec { network: first.network.clone(), ports: container.ports, ..spec() };
        with_node(second, async |other| {
            assert!(engine.start(other.id()).await.unwrap_err().is::<PortInUse>());
        })
        .await;
    })
    .await;
}

fn input(text: &str) -> impl futures::Stream<Item = std::io::Result<bytes::Bytes>> + use<> {
    futures::stream::iter([Ok(text.to_owned().into())])
}
