//! Keeping a container's ports open while nothing runs behind them. The gate accepts each connection from
//! outside, and passes it on once the cluster is back.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use socket2::{Domain, SockRef, Type};
use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::handshake::Handshakes;
use super::namespace::Namespace;
use crate::agent::nft::Family;
use crate::base::deadline;
use crate::base::error::{Result, eyre, message};
use crate::base::wait::{self, Check};
use crate::plan::sleep::clients::Insiders;
use crate::render::kubeadm::API_PORT;

/// Kubernetes' clients give up on a TLS handshake after ten seconds.
const API_PATIENCE: Duration = Duration::from_secs(8);

/// What works again. Dropping its sender opens the gates.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Nothing,
    Api,
    Workloads,
}

/// Returns once new connections come to the gate.
pub async fn close(
    network: Namespace,
    insiders: &Insiders,
    handshakes: Option<Arc<Handshakes>>,
    stage: watch::Receiver<Stage>,
) -> Result<()> {
    let listener = listen(&network, Ipv6Addr::UNSPECIFIED.into())
        .or_else(|_| listen(&network, Ipv4Addr::UNSPECIFIED.into()))?;
    let mut table = Table::add(&network, insiders, listener.local_addr()?.port()).await?;
    let name = table.name.clone();
    tokio::spawn(async move {
        let mut connections = JoinSet::new();
        let mut accept = async || {
            if let Ok((client, _)) = listener.accept().await {
                connections.spawn(pass_on(
                    client,
                    network.clone(),
                    handshakes.clone(),
                    stage.clone(),
                ));
            }
        };
        let open = async {
            reach(stage.clone(), Stage::Workloads).await;
            table.order(&format!("flush table inet {name}")).await
        };
        let opened = tokio::select! {
            never = async { loop { accept().await } } => never,
            opened = open => opened,
        };
        if opened.is_ok() {
            // A handshake that has begun still ends here.
            while tokio::time::timeout(Duration::from_secs(2), accept()).await.is_ok() {}
        }
        // Without a chain for NAT, the kernel might stop translating these.
        for error in connections.join_all().await.into_iter().filter_map(Result::err) {
            eprintln!("A connection that waited for the cluster has failed: {}", message(&error));
        }
        drop(table);
    });
    Ok(())
}

fn listen(network: &Namespace, address: std::net::IpAddr) -> Result<TcpListener> {
    let address = SocketAddr::new(address, 0);
    let socket = network.socket(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    Ok(TcpListener::from_std(socket.into())?)
}

async fn reach(mut stage: watch::Receiver<Stage>, wanted: Stage) {
    stage.wait_for(|stage| *stage >= wanted).await.ok();
}

async fn pass_on(
    mut client: TcpStream,
    network: Namespace,
    handshakes: Option<Arc<Handshakes>>,
    stage: watch::Receiver<Stage>,
) -> Result<()> {
    let target = match client.local_addr()?.ip().to_canonical().is_ipv4() {
        true => SockRef::from(&client).original_dst_v4()?,
        false => SockRef::from(&client).original_dst_v6()?,
    };
    let target = target.as_socket().ok_or_else(|| eyre!("it has no IP address"))?;
    client.set_nodelay(true)?;
    let all = reach(stage.clone(), Stage::Workloads);
    // A request to the API may need a webhook or a pod, so it waits for those as long as it can.
    let patience = if target.port() == API_PORT { API_PATIENCE } else { Duration::MAX };
    let is_late =
        tokio::time::timeout(patience, all).await.is_err() && *stage.borrow() < Stage::Api;
    let server = async {
        reach(stage, Stage::Api).await;
        connect(&network, target).await
    };
    // Either side may end with a reset, which is no failure.
    if let Some(handshakes) = handshakes.filter(|_| is_late) {
        let mut client = handshakes.accept(client).await?;
        let mut server = handshakes.connect(&client, server.await?).await?;
        copy_bidirectional(&mut client, &mut server).await.ok();
    } else {
        copy_bidirectional(&mut client, &mut server.await?).await.ok();
    }
    Ok(())
}

async fn connect(network: &Namespace, target: SocketAddr) -> Result<TcpStream> {
    let connect = async || {
        let socket = network.socket(Domain::for_address(target), Type::STREAM, None)?;
        Result::<_>::Ok(TcpSocket::from_std_stream(socket.into()).connect(target).await?)
    };
    // A server may listen only just after its pod is ready.
    let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(20);
    let server = connect.retry(pauses).await?;
    server.set_nodelay(true)?;
    Ok(server)
}

/// An nftables table that the kernel removes when its `nft` ends, and so with the watcher.
struct Table {
    name: String,
    nft: Child,
}

impl Table {
    async fn add(network: &Namespace, insiders: &Insiders, port: u16) -> Result<Self> {
        let mut nft = Command::new("nsenter");
        let nft = nft.args([&network.option(), "nft", "--interactive"]).kill_on_drop(true);
        let nft = nft.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
        let mut table = Self { name: format!("kindrs-gate-{port}"), nft };
        let name = table.name.clone();
        // The nft of official kube-proxy images crashes on a newer one's sets.
        let pass = |net: &ipnet::IpNet| {
            format!("{} saddr {net} return; ", Family::of(net.addr()).keyword())
        };
        let passes: String = insiders.0.iter().map(pass).collect();
        let hook = "type nat hook prerouting priority -190";
        let rules = format!("{hook}; {passes}meta l4proto tcp redirect to :{port};");
        table
            .order(&format!("table inet {name} {{ flags owner; chain gate {{ {rules} }}; }}"))
            .await?;
        let exists = async || {
            Ok(match network.run(&["nft", "list", "table", "inet", &name]).await {
                Ok(_) => Check::Done(()),
                Err(_) => Check::NotYet("deep sleep needs nf_tables and Linux 5.12".into()),
            })
        };
        wait::until("a rule", deadline::secs(5), Duration::from_millis(20), exists).await?;
        Ok(table)
    }

    async fn order(&mut self, line: &str) -> Result<()> {
        let input = self.nft.stdin.as_mut().ok_or_else(|| eyre!("nft has no input"))?;
        Ok(input.write_all(format!("{line}\n").as_bytes()).await?)
    }
}
