//! Noticing connections as they begin, without standing in their way.

use std::io::Read;
use std::sync::Arc;

use socket2::{Domain, SockFilter, SockRef, Type};
use tokio::net::UdpSocket;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::namespace::Namespace;
use crate::base::error::Result;
use crate::plan::sleep::clients::{Insiders, source};

/// Every protocol, since only such a socket sees packets before eBPF programs divert them.
const ETH_P_ALL: u16 = 3;
const HEADER: usize = 40;

pub struct Tap {
    /// It is a packet socket, which is read like one for UDP.
    socket: Arc<UdpSocket>,
    _listener: AbortOnDropHandle<()>,
}

/// Returns the BPF program that keeps an arriving TCP packet that opens a connection, and perhaps all of
/// UDP and SCTP. See the kernel's Documentation/networking/filter.rst.
fn filter(keeps_datagrams: bool) -> Vec<SockFilter> {
    const KEEP: u8 = 18;
    const DROP: u8 = 19;
    let datagram = if keeps_datagrams { KEEP } else { DROP };
    let plain = |code: u16, operand: u32| (code, operand, None);
    let load_fact = |offset: u32| plain(0x20, 0xffff_f000 + offset);
    let load_byte = |offset| plain(0x30, offset);
    let if_equal = |value: u32, then: u8, otherwise: u8| (0x15, value, Some([then, otherwise]));
    let lines = [
        // 0: It is addressed to this host, and not on the loopback interface.
        load_fact(4),
        if_equal(0, 2, DROP),
        load_fact(28),
        if_equal(772, DROP, 4),
        // 4: For IPv4, the header's length goes into the index register, and then the protocol is loaded.
        load_fact(0),
        if_equal(0x0800, 6, 9),
        plain(0xb1, 0),
        load_byte(9),
        if_equal(0, 12, 12),
        // 9: The same for IPv6.
        if_equal(0x86dd, 10, DROP),
        plain(0x01, 40),
        load_byte(6),
        // 12: TCP has SYN and no ACK among its flags.
        if_equal(6, 13, 16),
        plain(0x50, 13),
        plain(0x54, 0x12),
        if_equal(0x02, KEEP, DROP),
        // 16
        if_equal(17, datagram, 17),
        if_equal(132, datagram, DROP),
        plain(0x06, HEADER as u32),
        plain(0x06, 0),
    ];
    let assemble = |((code, operand, targets), next): ((u16, u32, Option<[u8; 2]>), u8)| {
        let [then, otherwise] = targets.unwrap_or([next; 2]).map(|target| target - next);
        SockFilter::new(code, then, otherwise, operand)
    };
    lines.into_iter().zip(1..).map(assemble).collect()
}

impl Tap {
    /// Notifies `used` of each connection from outside.
    pub fn new(network: &Namespace, insiders: Insiders, used: Arc<Notify>) -> Result<Self> {
        let protocol = i32::from(ETH_P_ALL.to_be()).into();
        let socket = network.socket(Domain::PACKET, Type::DGRAM, Some(protocol))?;
        socket.attach_filter(&filter(false))?;
        let mut header = [0; HEADER];
        // These came before the filter.
        while (&socket).read(&mut header).is_ok() {}
        let socket = Arc::new(UdpSocket::from_std(socket.into())?);
        let own = socket.clone();
        let listen = async move {
            loop {
                let read = own.recv(&mut header).await;
                let source = read.ok().and_then(|length| source(&header[..length]));
                if source.is_some_and(|source| !insiders.contains(source)) {
                    used.notify_one();
                }
            }
        };
        Ok(Self { socket, _listener: AbortOnDropHandle::new(tokio::spawn(listen)) })
    }

    /// While pods run, a datagram from outside is mostly an answer to them.
    pub fn count_datagrams(&self, counts: bool) -> Result<()> {
        Ok(SockRef::from(&*self.socket).attach_filter(&filter(counts))?)
    }
}
