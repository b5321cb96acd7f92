//! Which speed-ups the user has turned off.

use crate::base::error::{Hint, Result, eyre};

const VARIABLE: &str = "KINDRS_SPEEDUPS";

/// Returns those of the `known` speed-ups that the environment leaves on.
pub fn from_environment(known: &[&'static str]) -> Result<Vec<&'static str>> {
    parse(&std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy(), known)
}

fn parse(text: &str, known: &[&'static str]) -> Result<Vec<&'static str>> {
    let mut on = known.to_vec();
    for word in text.split([',', ' ']).filter(|word| !word.is_empty()) {
        match word.strip_prefix('-') {
            Some(name) if known.contains(&name) => on.retain(|other| *other != name),
            None if word == "none" => on.clear(),
            _ => {
                let list =
                    known.iter().map(|name| format!("-{name}")).collect::<Vec<_>>().join(",");
                return Err(eyre!("{VARIABLE} has {word:?}, which turns off no speed-up")
                    .hint(format!("set it to none, or to any of {list}")));
            }
        }
    }
    Ok(on)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::hints;

    #[test]
    fn names_turn_off_and_anything_else_is_refused() {
        let known = ["a", "b-c", "d"];
        assert_eq!(parse("", &known).unwrap(), known);
        assert_eq!(parse("none", &known).unwrap(), [""; 0]);
        assert_eq!(parse("-b-c, -a", &known).unwrap(), ["d"]);
        for text in ["a", "-e", "-", "-none"] {
            assert!(hints(&parse(text, &known).unwrap_err())[0].ends_with("-a,-b-c,-d"), "{text}");
        }
    }
}
