//! Keeping a setup as it was written, so that a printed config has it.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::provenance::WrittenSetup;
use crate::base::error::{Hint, Result, eyre};
use crate::base::secrets;

/// Matches a value, variable or argument named like a secret, or a URL with a query, in a step's JSON.
static LIKELY_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)(?:passw|token|secret|(?:api|access|private).?key)[\w-]*(?:":|",|[= ])|://[^"\s]*[?@]"#)
        .expect("the pattern is valid")
});

impl WrittenSetup {
    /// Returns whether a step says `stored`, and so stands for one that a cluster has.
    pub fn refers_to_stored(&self) -> bool {
        self.steps.iter().any(|step| stored_number(step).is_some())
    }

    /// Puts the steps of a cluster's setup, `current`, where this one says `stored`.
    pub(crate) fn fill_stored(&mut self, current: Option<&Self>) -> Result<()> {
        for step in &mut self.steps {
            let Some(number) = stored_number(step) else { continue };
            let index = number.as_u64().and_then(|n| usize::try_from(n.checked_sub(1)?).ok());
            let stored = current.zip(index).and_then(|(current, index)| current.steps.get(index));
            let stored = stored.ok_or_else(|| {
                eyre!("a step of `setup` says `stored: {number}`, but no cluster has that step")
                    .hint("`get config` leaves out steps that may hold a secret; write it out")
            })?;
            *step = stored.clone();
        }
        Ok(())
    }

    /// Returns the setup with a reference in the place of each step that may hold a secret.
    pub(crate) fn without_secrets(&self) -> Self {
        let shown = |(step, number): (&Value, u64)| {
            let text = step.to_string();
            let is_secret = LIKELY_SECRET.is_match(&text) || secrets::hide(&text) != text;
            if is_secret { json!({"stored": number}) } else { step.clone() }
        };
        Self { steps: self.steps.iter().zip(1..).map(shown).collect(), ..self.clone() }
    }

    /// Adds the setup's fields to the top level of a config.
    pub(crate) fn add_to(&self, config: &mut Value) {
        config["setupDirectory"] = json!(self.directory);
        if self.is_cached {
            config["setupCache"] = true.into();
        }
        config["setup"] = json!(self.steps);
    }
}

fn stored_number(step: &Value) -> Option<&Value> {
    step.as_object().filter(|fields| fields.len() == 1)?.get("stored")
}
