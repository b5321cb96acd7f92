//! A handle on one node: run a command, write and read files, open a connection from inside.

mod carry;
mod changes;
mod command;
mod dialogue;
mod files;
mod helper;
mod runner;
mod runtime;
#[cfg(test)]
mod tests;
mod tunnel;

pub use self::carry::filter_packed;
pub use self::changes::is_made_anew;
pub use self::command::Command;
pub use self::dialogue::Dialogue;
pub use self::files::Files;
pub use self::helper::Helper;
use self::runner::Runners;
pub use self::runtime::PodContainer;
use crate::engine::{ContainerId, Engine};

#[derive(Clone, Debug)]
pub struct Node {
    engine: Engine,
    id: ContainerId,
    name: String,
    runners: Option<Runners>,
}

impl Node {
    pub fn new(engine: Engine, id: ContainerId, name: impl Into<String>) -> Self {
        Self { engine, id, name: name.into(), runners: None }
    }

    /// Returns a handle that reuses execs for many short commands. The node must have bash, and
    /// must not restart while the handle lives.
    pub fn reusing_execs(&self) -> Self {
        Self { runners: Some(Runners::default()), ..self.clone() }
    }

    /// Returns a handle on a running node whose commands and reads take turns in one exec. A tunnel takes
    /// that exec over.
    pub fn through_one_exec(&self) -> Self {
        Self { runners: Some(Runners::single()), ..self.clone() }
    }

    fn single_runner(&self) -> Option<&Runners> {
        self.runners.as_ref().filter(|runners| runners.is_single())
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
