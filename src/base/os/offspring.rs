//! The processes that descend from a program, wherever they have moved.

use tokio::process::Command;

/// A program's descendants, found by a variable that they inherit, as they may leave their parent
/// and their group.
pub struct Offspring(String);

impl Offspring {
    pub fn of(command: &mut Command) -> Self {
        // A name of its own, so that a kindrs among them adds its mark and replaces none.
        let name = format!("KINDRS_MARK_{:016X}", rand::random::<u64>());
        command.env(&name, "1");
        Self(format!("{name}=1"))
    }

    /// Kills the descendants. Finds none on a system without `/proc`.
    pub fn kill(&self) {
        // One may start another meanwhile.
        for _ in 0..10 {
            let found = self.find();
            if found.is_empty() {
                return;
            }
            found.into_iter().for_each(super::kill);
        }
    }

    fn find(&self) -> Vec<u32> {
        let marked = |entry: std::fs::DirEntry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            let variables = std::fs::read(entry.path().join("environ")).ok()?;
            variables.split(|byte| *byte == 0).any(|one| one == self.0.as_bytes()).then_some(id)
        };
        std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(marked).collect()
    }
}
