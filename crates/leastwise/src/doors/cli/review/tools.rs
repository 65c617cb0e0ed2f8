//! The list of an app's tools that have effects. They are no findings.

use leastwise_review::project::Tool;
use serde::Serialize;

use super::files::Files;
use crate::Error;
use crate::doors::cli::say;

#[derive(Serialize)]
pub struct ListedTool {
    name: String,
    path: String,
    line: usize,
    agents: Vec<String>,
    evidence: Vec<String>,
}

pub fn with_effects(tools: Vec<Tool>, files: &Files) -> Vec<ListedTool> {
    let listed = |Tool { name, source, line, agents, evidence }| {
        let (path, line) = files.place(source, line);
        ListedTool { name, path, line, agents: Vec::from_iter(agents), evidence }
    };
    tools.into_iter().filter(|tool| !tool.evidence.is_empty()).map(listed).collect()
}

pub fn show(tools: &[ListedTool], of: usize) -> Result<(), Error> {
    for ListedTool { name, path, line, agents, evidence } in tools {
        let held =
            if agents.is_empty() { String::new() } else { format!("  of {}", agents.join(", ")) };
        say(format!("{path}:{line}  tool  {name}{held}"))?;
        say(format!("  {}", evidence.join("; ")))?;
    }
    if !tools.is_empty() {
        say("")?;
    }
    if of > 0 {
        say(format!("{} of {of} tool(s) seem to have effects", tools.len()))?;
    }
    Ok(())
}
