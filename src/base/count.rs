//! Numbers with nouns that agree with them.

/// Returns `1 node` or `2 nodes`. The noun's plural has to end in a plain `s`.
pub fn count<N: std::fmt::Display>(number: N, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}
