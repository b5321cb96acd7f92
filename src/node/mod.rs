//! A handle on one node: run a command, write and read files, open a connection from inside.

mod carry;
mod command;
mod files;
#[cfg(test)]
mod tests;
mod tunnel;

pub use self::command::Command;
pub use self::files::Files;
use crate::engine::{ContainerId, Engine};

#[derive(Clone, Debug)]
pub struct Node {
    engine: Engine,
    id: ContainerId,
    name: String,
}

impl Node {
    pub fn new(engine: Engine, id: ContainerId, name: impl Into<String>) -> Self {
        Self { engine, id, name: name.into() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn id(&self) -> &ContainerId {
        &self.id
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }
}
