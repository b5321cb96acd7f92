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

#[cfg(target_os = "linux")]
mod agent;
mod cache;
mod cli;
mod config;
mod count;
mod deadline;
mod duration;
mod engine;
mod error;
mod etcd;
mod image;
mod kube;
mod kubeconfig;
#[cfg(test)]
mod layers;
mod library;
mod node;
mod ops;
mod os;
mod pipeline;
mod pki;
mod plan;
mod protobuf;
mod render;
mod script;
mod secrets;
#[cfg(test)]
mod seeded;
mod services;
mod snapshot;
mod state;
mod tasks;
mod ui;
mod verbose;
mod wait;
mod yaml;

#[doc(hidden)]
pub use cli::main;
pub use library::{Builder, Cluster, Error};
