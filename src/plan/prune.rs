//! Which clusters `prune` may remove.

use std::time::Duration;

use indicatif::HumanDuration;

use crate::config::Directory;
use crate::state::Observed;

/// Returns why the cluster may go, if it may. `age` is that of its newest container, as upgrading
/// or growing a cluster shows that somebody still wants it. `is_gone` has to be sure.
pub fn reason(
    now: &Observed,
    is_gone: impl Fn(&Directory) -> bool,
    age: Option<Duration>,
    older_than: Option<Duration>,
) -> Option<String> {
    if !now.away.is_empty() {
        return None;
    }
    if now.never_served() {
        return Some("half-made".to_owned());
    }
    let provenance = now.stored.as_ref().ok().and_then(|spec| spec.provenance.as_ref());
    if let Some(gone) = provenance.and_then(|it| it.directory.as_ref()).filter(|it| is_gone(it)) {
        return Some(format!("its directory {} is gone", gone.path));
    }
    let age = age.filter(|age| older_than.is_some_and(|limit| *age > limit))?;
    Some(format!("{} old", HumanDuration(age)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{Away, NodePhase, stored};

    #[test]
    fn the_nodes_of_an_engine_that_is_away_are_unknown_and_stay() {
        let spec = stored::decode(include_bytes!("../state/format-2.json")).unwrap();
        let with_away = |engine: &str| {
            let away = vec![Away { engine: engine.into(), reason: "it is off".into() }];
            let mut now = Observed { stored: Ok(spec.clone()), away, ..Observed::nothing("c") };
            now.complete(Vec::new());
            now
        };
        assert_eq!(with_away("a").nodes[0].phase, NodePhase::Missing);
        let now = with_away("b");
        assert!(now.nodes[0].is_away() && !now.never_served() && !now.is_being_created());
        assert_eq!(reason(&now, |_| true, Some(Duration::MAX), Some(Duration::ZERO)), None);
    }
}
