//! Reading the examples in the README and the guides.

use super::ROOT;

/// Returns a page's `sh` blocks. The path is relative to the checkout.
pub fn examples(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{ROOT}/{page}")).unwrap();
    text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}
