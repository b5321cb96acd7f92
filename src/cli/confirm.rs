//! Asking before something is destroyed.

use crate::base::error::Result;

pub async fn agrees(question: &'static str) -> Result<bool> {
    let ask = move || {
        eprint!("{question} [y/N] ");
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    };
    tokio::task::spawn_blocking(ask).await?
}
