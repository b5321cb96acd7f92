//! The watcher puts a cluster to sleep, wakes it, and deletes it when its time is up. It runs beside the
//! nodes with the engine's socket and no network, and looks into the networks of the cluster's containers.

mod deep;
mod gate;
mod handshake;
mod light;
mod namespace;
mod rounds;
mod site;
mod sleeper;
mod tap;

pub use self::rounds::run;
