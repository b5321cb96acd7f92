//! Real Kubernetes clusters in Docker containers.
//!
//! Besides the `kindrs` program, the crate gives tests a throwaway [`Cluster`]:
//!
//! ```no_run
//! # async fn test() -> Result<(), kindrs::Error> {
//! let cluster = kindrs::Cluster::builder().create().await?;
//! cluster.load_image("my-operator:dev").await?;
//! // Point a client at `cluster.kubeconfig()`. Dropping `cluster` deletes it.
//! # Ok(())
//! # }
//! ```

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
mod fault;
mod image;
mod kubeadm;
mod kubeconfig;
mod library;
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
pub use library::{Builder, Cluster, Error};
