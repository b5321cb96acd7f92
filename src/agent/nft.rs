//! Replacing an nftables table in one transaction.

use std::net::IpAddr;

use super::program;
use crate::base::error::{Result, WrapErr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    /// Returns the word that starts a match on this family's header.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::V4 => "ip",
            Self::V6 => "ip6",
        }
    }
}

pub fn chain(name: &str, rules: &[String]) -> String {
    let rules: String = rules.iter().map(|rule| format!("  {rule}\n")).collect();
    format!("chain {name} {{\n{rules}}}\n")
}

/// Makes `chains` the whole content of the table, or removes the table if there are none.
pub async fn replace_table(name: &str, chains: &str) -> Result<()> {
    // Deleting a table that does not exist is an error, so it is declared first.
    let mut script = format!("table inet {name}\ndelete table inet {name}\n");
    if !chains.is_empty() {
        script += &format!("table inet {name} {{\n{chains}}}\n");
    }
    let replaced = program::run("nft", &["-f", "-"], &script).await;
    replaced.map(drop).wrap_err_with(|| format!("cannot replace the table {name}"))
}
