//! Real Kubernetes clusters in Docker containers. The crate's product is the `kindrs` program.

mod actions;
#[cfg(target_os = "linux")]
mod agent;
mod api;
mod cli;
mod cluster;
mod cni;
mod config;
mod containerd;
mod deadline;
mod engine;
mod error;
mod etcd;
mod image;
mod kubeadm;
mod kubeconfig;
mod node;
mod pipeline;
mod pki;
mod secrets;
#[cfg(test)]
mod seeded;
mod snapshot;
mod state;
mod ui;
mod yaml;

#[doc(hidden)]
pub use cli::main;
