//! The guides have tests, and their links work.

use crate::matrix::pages::GUIDES;
use crate::support::ROOT;

#[test]
fn every_guide_has_its_test_and_no_other_kind_of_example() {
    for entry in std::fs::read_dir(format!("{ROOT}/docs/guides")).unwrap() {
        let path = entry.unwrap().path();
        assert!(GUIDES.contains(&path.file_stem().unwrap().to_str().unwrap()), "{path:?}");
        let text = std::fs::read_to_string(&path).unwrap();
        let mut languages = text.lines().filter_map(|line| line.strip_prefix("```"));
        // scenarios/throwaway.rs checks the one in Rust.
        assert!(languages.all(|name| ["", "sh", "text", "rust"].contains(&name)), "{path:?}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = regex::Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap();
    let docs = walkdir::WalkDir::new(format!("{ROOT}/docs")).into_iter();
    let pages =
        docs.map(|entry| entry.unwrap().into_path()).chain([format!("{ROOT}/README.md").into()]);
    let mut broken = Vec::new();
    for page in pages.filter(|path| path.extension().is_some_and(|end| end == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        for (whole, [file, anchor]) in link.captures_iter(&text).map(|found| found.extract()) {
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_it = |line: &str| {
                let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                let plain = words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "");
                line.starts_with('#') && plain == anchor
            };
            let found = std::fs::read_to_string(target);
            if !found.is_ok_and(|text| anchor.is_empty() || text.lines().any(is_it)) {
                broken.push(format!("{}: {whole}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
