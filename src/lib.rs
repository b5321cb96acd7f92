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
//!
//! A [`Pool`] gives each test a clean one at once, as it resets those that earlier tests have used:
//!
//! ```no_run
//! # async fn test() -> Result<(), kindrs::Error> {
//! let cluster = kindrs::Cluster::builder().config_file("cluster.yaml").pool().lease().await?;
//! # Ok(())
//! # }
//! ```

mod addons;
#[cfg(target_os = "linux")]
mod agent;
mod base;
mod cli;
mod clone;
mod config;
mod engine;
mod etcd;
mod health;
mod image;
mod kube;
mod kubeconfig;
mod library;
mod node;
mod ops;
mod pipeline;
mod pki;
mod plan;
mod provision;
mod render;
mod reset;
mod setup;
mod snapshot;
mod speedups;
mod state;
mod tasks;
mod ui;

#[doc(hidden)]
pub use cli::main;
pub use library::{Builder, Cluster, Error, Pool};
