//! Which clusters `prune` may remove.

use std::time::Duration;

use indicatif::HumanDuration;

use crate::state::Observed;

/// Why the cluster may go, if it may. `age` is that of its newest container, as upgrading or growing
/// a cluster shows that somebody still wants it.
pub fn reason(
    now: &Observed,
    age: Option<Duration>,
    older_than: Option<Duration>,
) -> Option<String> {
    if now.never_served() {
        return Some("half-made".to_owned());
    }
    let age = age.filter(|age| older_than.is_some_and(|limit| *age > limit))?;
    Some(format!("{} old", HumanDuration(age)))
}
