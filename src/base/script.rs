//! The shell scripts in `templates/scripts`, which run in containers.

/// The arguments that run the named script. Its text travels with the command, so it needs no file
/// in the container, and works on nodes that any version of kindrs made.
macro_rules! script {
    ($name:literal $(, using $library:literal)?) => {
        [
            "bash",
            "-c",
            concat!(
                $(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/templates/scripts/", $library)),)?
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/templates/scripts/", $name)),
            ),
            $name,
        ]
    };
}

pub(crate) use script;
