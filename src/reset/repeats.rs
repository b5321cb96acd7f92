//! Noticing objects that somebody changes again each time that a reset has put them back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::base::deadline;
use crate::plan::reset::{Key, Object, Objects, Plan};

/// Controllers that lag behind a reset undo a few of its rounds, and then see that they need not.
const ROUNDS: u32 = 4;
const SECS: u64 = 2;

/// For each object, how many rounds have written it, and when the first did.
#[derive(Default)]
pub(super) struct Repeats(BTreeMap<String, (u32, Instant)>);

impl Repeats {
    /// Counts a round, and returns the keys that it is no use to write again.
    pub fn count(&mut self, plan: &Plan, objects: &Objects) -> BTreeSet<String> {
        let mut written = BTreeMap::<_, Vec<_>>::new();
        for write in
            plan.writes.iter().filter(|write| Key::parse(&write.key).built_in() != "events")
        {
            let new = objects.pairs.get(&write.key).filter(|pair| pair.saved.is_none());
            let live = new.and_then(|pair| Object::parse(pair.live.as_deref()?));
            // A controller gives each try another name.
            let identity = match (live.map(|live| live.generate_name()), write.key.rsplit_once('/'))
            {
                (Some(start), Some((place, _))) if !start.is_empty() => format!("{place}/{start}"),
                _ => write.key.clone(),
            };
            written.entry(identity).or_default().push(write.key.clone());
        }
        let mut hopeless = BTreeSet::new();
        for (identity, keys) in written {
            let (rounds, first) = self.0.entry(identity).or_insert((0, Instant::now()));
            *rounds += 1;
            if *rounds > ROUNDS && first.elapsed() > deadline::secs(SECS) {
                hopeless.extend(keys);
            }
        }
        hopeless
    }
}
