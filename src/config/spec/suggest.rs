//! Guesses at what a misspelt word was meant to be.

/// Returns the candidate that differs only in case, separators or a few letters.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |text: &str| text.to_lowercase().replace(['-', '_', ' '], "");
    let word = fold(word);
    let length = word.chars().count();
    let distance = |candidate: &str| {
        let candidate = fold(candidate);
        let allowed = (length / 4).clamp(1, 3);
        let edits = (length.abs_diff(candidate.len()) <= allowed)
            .then(|| strsim::osa_distance(&word, &candidate));
        // `mounts` for `extraMounts` ranks below any typo.
        let is_part = length >= 4 && (candidate.starts_with(&word) || candidate.ends_with(&word));
        edits.filter(|edits| *edits <= allowed).or(is_part.then_some(allowed + 1))
    };
    let scored = candidates.into_iter().filter_map(|name| Some((distance(name)?, name)));
    scored.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

/// Asks about the closest candidate, or else lists them all.
pub fn advice(word: &str, candidates: &[&str]) -> String {
    match closest(word, candidates.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use one of: {}", candidates.join(", ")),
    }
}
