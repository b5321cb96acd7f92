//! Working in the network of another container.

use std::fs::File;
use std::os::fd::AsFd;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use socket2::{Domain, Protocol, Socket, Type};

use crate::agent::program;
use crate::base::error::{Result, WrapErr, eyre};
use crate::engine::Container;

#[derive(Clone)]
pub struct Namespace(String);

impl Namespace {
    /// Returns `None` unless the container is up.
    pub fn of(container: &Container) -> Option<Self> {
        Some(Self(format!("/proc/{}/ns/net", container.pid?)))
    }

    /// Makes a socket that does not block. It stays in this network, whichever thread uses it.
    pub fn socket(&self, domain: Domain, kind: Type, protocol: Option<Protocol>) -> Result<Socket> {
        let make = || {
            move_into_link_name_space(
                File::open(&self.0)?.as_fd(),
                Some(LinkNameSpaceType::Network),
            )?;
            Socket::new(domain, kind.nonblocking(), protocol)
        };
        let made = std::thread::scope(|threads| threads.spawn(make).join());
        let made = made.map_err(|_| eyre!("a thread has panicked"))?;
        made.wrap_err_with(|| format!("cannot make a socket in {}", self.0))
    }

    /// Returns the option with which `nsenter` enters it.
    pub fn option(&self) -> String {
        format!("--net={}", self.0)
    }

    /// Runs one of the watcher's own programs here, and returns its output.
    pub async fn run(&self, command: &[&str]) -> Result<String> {
        program::run("nsenter", &[&[&*self.option()], command].concat(), "").await
    }
}
