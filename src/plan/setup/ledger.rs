//! Which steps of a setup have to run, so that a cluster gets what a new one would.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::inputs::{Inputs, ObjectId};
use crate::config::setup::Action;

/// Begins the line of a step that has had its effects, or some, and has to run again.
const DUE: char = '?';

/// What a cluster keeps of its setup.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The digests of the steps, in the order in which they ran.
    pub steps: Vec<String>,
    pub details: Details,
}

/// The parts of a record that earlier versions of kindrs did not write.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// The objects that each step has written, by its digest. One that is absent may have written any.
    pub written: BTreeMap<String, BTreeSet<ObjectId>>,
    /// The objects that manifests have created, as opposed to changed.
    pub created: Vec<Created>,
    pub releases: BTreeSet<Release>,
    /// The tags that pods have pulled, each with its digest. Only cache entries have any.
    pub pulled: BTreeSet<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Created {
    pub id: ObjectId,
    pub path: String,
    pub uid: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Release {
    pub namespace: String,
    pub name: String,
}

/// Which steps a cluster has had, while a setup is gone through in order.
pub struct Ledger {
    /// The lines of the steps that have been reached.
    passed: Vec<String>,
    /// For each remaining step, its line if an earlier command has run it.
    ahead: VecDeque<Option<String>>,
    /// What the steps that were changed or dropped have written. None if that may be anything.
    overwritten: Option<BTreeSet<ObjectId>>,
    pub details: Details,
    has_new_nodes: bool,
    has_run_any: bool,
}

fn digest_in(line: &str) -> &str {
    line.trim_start_matches(DUE)
}

fn mark_due(line: &mut String) {
    *line = format!("{DUE}{}", digest_in(line));
}

/// An earlier kindrs recorded only the part before the dash, which leaves out files' modes.
fn matches_inputs(line: &str, inputs: &Inputs) -> bool {
    let Some(digest) = &inputs.digest else { return false };
    [Some(digest.as_str()), digest.split('-').next()].contains(&Some(digest_in(line)))
}

fn is_done(line: Option<&String>, inputs: &Inputs) -> bool {
    line.is_some_and(|line| matches_inputs(line, inputs) && !line.starts_with(DUE))
}

impl Ledger {
    /// Forgets the recorded steps that are not `wanted`, so that going back to one runs it again.
    pub fn new(Record { steps, details }: Record, wanted: &[Inputs], has_new_nodes: bool) -> Self {
        let mut rest = VecDeque::from(steps);
        let mut gone = Vec::new();
        let had = |inputs: &Inputs| {
            let place = rest.iter().position(|line| matches_inputs(line, inputs))?;
            gone.extend(rest.drain(..place));
            rest.pop_front()
        };
        let ahead = wanted.iter().map(had).collect();
        let written = gone.iter().chain(&rest).map(|line| details.written.get(digest_in(line)));
        let overwritten = written
            .collect::<Option<Vec<_>>>()
            .map(|all| all.into_iter().flatten().map(ObjectId::without_namespace).collect());
        Self { passed: Vec::new(), ahead, overwritten, details, has_new_nodes, has_run_any: false }
    }

    /// Returns whether a step that has since been changed or dropped may have written any object.
    pub fn has_suspects(&self) -> bool {
        self.overwritten.as_ref().is_none_or(|ids| !ids.is_empty())
    }

    /// Returns whether a changed or dropped step may have written this object.
    pub fn is_suspect(&self, id: &ObjectId) -> bool {
        self.overwritten.as_ref().is_none_or(|ids| ids.contains(&id.without_namespace()))
    }

    /// Returns whether the remaining step at `index` has run with these inputs.
    pub fn has_had(&self, index: usize, inputs: &Inputs) -> bool {
        is_done(self.ahead.get(index).and_then(Option::as_ref), inputs)
    }

    /// Makes the steps that are not reached yet due, from this one on.
    pub fn redo_from(&mut self, index: usize) {
        self.ahead.iter_mut().skip(index).flatten().for_each(mark_due);
    }

    /// Goes on to the next step, and says whether it has to run. Call `pass` once it has.
    pub fn is_due(&mut self, action: &Action, inputs: &Inputs) -> bool {
        let is_new = !is_done(self.ahead.pop_front().flatten().as_ref(), inputs);
        let is_due = match action {
            Action::Images(_) => is_new || self.has_new_nodes,
            Action::Wait(_) => is_new || self.has_run_any,
            _ => is_new,
        };
        // It may undo what a later step has done, or be that step's input.
        if is_new && !matches!(action, Action::Wait(_)) {
            self.redo_from(0);
        }
        self.has_run_any |= is_due;
        let mut line = inputs.digest.clone().unwrap_or_default();
        if !matches!(action, Action::Chart(_) | Action::Run(_)) {
            self.details.written.insert(line.clone(), inputs.objects.clone());
        }
        if is_due {
            mark_due(&mut line);
        }
        self.passed.push(line);
        is_due
    }

    pub fn pass(&mut self, inputs: &Inputs) {
        if let Some(line) = self.passed.last_mut().filter(|_| inputs.unknown.is_none()) {
            *line = digest_in(line).to_owned();
        }
    }

    pub fn record(&self) -> Record {
        let steps: Vec<_> =
            self.passed.iter().chain(self.ahead.iter().flatten()).cloned().collect();
        let mut details = self.details.clone();
        details.written.retain(|digest, _| steps.iter().any(|line| digest_in(line) == digest));
        Record { steps, details }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::setup::{Condition, Program, Run, Wait};

    /// A step is a letter: `i` and `I` load images, `w` waits, `r` is a command, and `u` one with unknown
    /// inputs. Any other applies an object of its name.
    fn step(letter: char) -> (Action, Inputs) {
        let mut inputs = Inputs { digest: Some(letter.into()), ..Inputs::default() };
        inputs.unknown = (letter == 'u').then_some("");
        let action = match letter {
            'i' | 'I' => Action::Images(Vec::new()),
            'w' => Action::Wait(Wait {
                objects: Vec::new(),
                namespace: String::new(),
                until: Condition::Exists,
            }),
            'r' | 'u' => Action::Run(Run {
                program: Program::InPath("x".into()),
                args: Vec::new(),
                inputs: None,
                env: Vec::new(),
            }),
            _ => {
                inputs.objects.insert(object(letter));
                Action::Manifests(Vec::new())
            }
        };
        (action, inputs)
    }

    fn object(name: char) -> ObjectId {
        ObjectId::of(&json!({"metadata": {"name": name}}), "default")
    }

    fn ledger(record: Record, wanted: &str, has_new_nodes: bool) -> Ledger {
        let inputs: Vec<_> = wanted.chars().map(|letter| step(letter).1).collect();
        Ledger::new(record, &inputs, has_new_nodes)
    }

    /// Returns the steps that ran. The step `x` fails.
    fn apply(record: Record, wanted: &str, has_new_nodes: bool) -> (String, Record) {
        let mut ledger = ledger(record, wanted, has_new_nodes);
        let mut ran = String::new();
        for letter in wanted.chars() {
            let (action, inputs) = step(letter);
            ran.extend(ledger.is_due(&action, &inputs).then_some(letter));
            if letter == 'x' {
                break;
            }
            ledger.pass(&inputs);
        }
        (ran, ledger.record())
    }

    fn after(setups: &str) -> Record {
        setups.split(' ').fold(Record::default(), |record, setup| apply(record, setup, false).1)
    }

    #[test]
    fn a_step_runs_again_if_it_or_an_earlier_one_has_changed() {
        for (earlier, wanted, has_new_nodes, runs) in [
            ("", "iaw", false, "iaw"),
            ("iawb", "iawb", false, ""),
            ("iawb", "iAwb", false, "Awb"),
            ("iawb", "Iawb", false, "Iawb"),
            ("iawb", "iawB", false, "B"),
            ("ab", "awb", false, "w"),
            ("ab", "ba", false, "a"),
            ("iawb", "iawb", true, "iw"),
            ("aub", "aub", false, "ub"),
            ("a", "aa", false, "a"),
            ("ab a", "ab", false, "b"),
            ("ab axb", "ab", false, "b"),
        ] {
            assert_eq!(apply(after(earlier), wanted, has_new_nodes).0, runs, "{earlier} {wanted}");
        }
    }

    #[test]
    fn what_a_step_that_has_gone_may_have_written_is_suspect() {
        for (earlier, wanted, suspects) in [
            ("ab", "ab", ""),
            ("abw", "a", "b"),
            ("ax", "a", "x"),
            ("ar", "a", "abx"),
            ("au", "au", ""),
        ] {
            let ledger = ledger(after(earlier), wanted, false);
            let found: String =
                "abx".chars().filter(|name| ledger.is_suspect(&object(*name))).collect();
            assert_eq!(found, suspects, "{earlier} {wanted}");
            assert_eq!(ledger.has_suspects(), !suspects.is_empty());
        }
    }

    #[test]
    fn an_input_that_an_earlier_step_has_changed_is_recorded_as_it_was_used() {
        let mut ledger = ledger(after("a"), "a", false);
        let (action, used) = step('b');
        assert!(ledger.is_due(&action, &used));
        assert_eq!(ledger.record().steps, ["?b"]);
        ledger.pass(&used);
        assert_eq!(ledger.record().steps, ["b"]);
    }

    #[test]
    fn a_record_without_modes_still_stands_for_its_step() {
        let is_due = |line: &str| {
            let inputs = Inputs { digest: Some("a-1".into()), ..Inputs::default() };
            let record = Record { steps: vec![line.into()], ..Record::default() };
            Ledger::new(record, std::slice::from_ref(&inputs), false).is_due(&step('r').0, &inputs)
        };
        assert_eq!(["a", "a-1", "a-2"].map(is_due), [false, false, true]);
    }
}
