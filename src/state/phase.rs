//! Where a container is in its life. Marker files and name suffixes are interpreted here alone.

use std::fmt;

use crate::engine::State;

#[derive(Clone, Debug, PartialEq)]
pub enum NodePhase {
    /// The container exists, but is not yet part of the cluster.
    Creating,
    Running,
    Stopped,
    /// It crashed, and the engine is about to start it again.
    Restarting,
    Frozen,
    /// It has an old container and perhaps a new one.
    Replacing {
        took_over: bool,
    },
    /// The node has been drained, and its container is not yet removed.
    Leaving,
    /// The cluster counts on it, and it has no container.
    Missing,
    /// The node's files cannot be read, for this reason.
    Unknown(String),
}

/// What a container shows of its phase.
pub struct Evidence {
    pub state: State,
    pub has_restart_policy: bool,
    /// Whether a new container has taken over, if there is an old one.
    pub replacement: Option<bool>,
    /// Whether the marker is set. `None` before any file was written.
    pub unfinished: Option<bool>,
    pub leaving: bool,
}

impl NodePhase {
    pub fn of(evidence: &Evidence) -> Self {
        let &Evidence { state, has_restart_policy, replacement, unfinished, leaving } = evidence;
        match replacement {
            Some(took_over) => Self::Replacing { took_over },
            None if !has_restart_policy && unfinished.unwrap_or(state == State::Created) => {
                Self::Creating
            }
            None if leaving => Self::Leaving,
            None => Self::settled(state),
        }
    }

    /// Returns the phase of a container on which no work is unfinished.
    pub fn settled(state: State) -> Self {
        match state {
            State::Running => Self::Running,
            State::Paused => Self::Frozen,
            State::Restarting => Self::Restarting,
            State::Created | State::Exited | State::Removing | State::Dead => Self::Stopped,
        }
    }

    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Running | Self::Frozen | Self::Restarting | Self::Stopped)
    }
}

impl fmt::Display for NodePhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Creating => "creating",
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::Restarting => "restarting",
            Self::Frozen => "frozen",
            Self::Replacing { .. } => "replacing",
            Self::Leaving => "leaving",
            Self::Missing => "missing",
            Self::Unknown(_) => "unknown",
        })
    }
}
