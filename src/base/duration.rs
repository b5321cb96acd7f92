//! Lengths of time, as flags and configs give them.

use std::time::Duration;

/// Parses Go's syntax, which kind's users write: `90s`, `1m30s`, `1.5h`, or a bare `0`.
pub fn parse(text: &str) -> Result<Duration, String> {
    const UNITS: [(&str, f64); 7] = [
        ("ns", 1e-9),
        ("us", 1e-6),
        ("µs", 1e-6),
        ("ms", 1e-3),
        ("s", 1.0),
        ("m", 60.0),
        ("h", 3600.0),
    ];
    let sum = || {
        let mut rest = text;
        let mut secs = 0.0;
        loop {
            let (number, tail) =
                rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
            let (unit, factor) = UNITS.iter().find(|(unit, _)| tail.starts_with(unit))?;
            secs += number.parse::<f64>().ok()? * factor;
            rest = &tail[unit.len()..];
            if rest.is_empty() {
                return Duration::try_from_secs_f64(secs).ok();
            }
        }
    };
    let parsed = if text == "0" { Some(Duration::ZERO) } else { sum() };
    parsed.ok_or_else(|| "expected a number with a unit, such as 90s, 5m or 1m30s".to_owned())
}

/// Prints whole seconds as `parse` reads them, such as `1h30m`.
pub fn print(secs: u64) -> String {
    let parts = [(secs / 3600, "h"), (secs / 60 % 60, "m"), (secs % 60, "s")];
    let is_shown = |(number, unit): &(u64, &str)| *number > 0 || (secs == 0 && *unit == "s");
    parts.into_iter().filter(is_shown).map(|(number, unit)| format!("{number}{unit}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_follow_go() {
        for (text, millis) in
            [("0", 0), ("0s", 0), ("500ms", 500), ("1m30s", 90_000), ("1.5h", 5_400_000)]
        {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "60", "s", "1m30", "-1s", "1d", "1 s", "1.2.3s", "1e99s"] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert_eq!([0, 5, 300, 5401].map(print), ["0s", "5s", "5m", "1h30m1s"]);
    }
}
