//! `review`.

mod files;
mod sarif;
mod tools;

use std::path::PathBuf;

use clap::Args;
use leastwise_review::project;
use serde::Serialize;
use serde_json::json;

use super::{Outcome, say};
use crate::Error;

#[derive(Args)]
pub struct Review {
    /// A project's folder, or one Python file or notebook
    path: PathBuf,
    /// Leave out each file or folder whose path ends in this, such as `tests`
    #[arg(long, value_name = "PATH")]
    exclude: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print SARIF 2.1.0
    #[arg(long, conflicts_with = "json")]
    sarif: bool,
}

#[derive(Serialize)]
struct ReviewFinding {
    rule: &'static str,
    severity: &'static str,
    path: String,
    line: usize,
    message: String,
    fix: &'static str,
}

#[derive(Serialize)]
struct Unread {
    path: String,
    line: usize,
    reason: String,
}

impl Review {
    pub(super) fn run(self) -> Result<Outcome, Error> {
        let mut files = files::read(&self.path, &self.exclude)?;
        let report = project::review(&files.sources);
        let findings = Vec::from_iter(report.findings.into_iter().map(|finding| {
            let project::Finding { rule, source, line, message } = finding;
            let ((path, line), severity) = (files.place(source, line), rule.severity.name());
            ReviewFinding { rule: rule.id, severity, path, line, message, fix: rule.fix }
        }));
        let (reviewed, suppressed) = (files.sources.len() - report.unread.len(), report.suppressed);
        for (source, line, reason) in report.unread {
            let (path, line) = files.place(source, line);
            files.unread.push(Unread { path, line, reason: reason.into() });
        }
        let (seen, tools) = (report.tools.len(), tools::with_effects(report.tools, &files));
        let unread = files.unread;
        if self.sarif {
            say(sarif::log(&findings, &unread))?;
        } else if self.json {
            say(json!({
                "findings": findings,
                "tools": tools,
                "unread": unread,
                "reviewed": reviewed,
                "suppressed": suppressed,
            }))?;
        } else {
            show(&findings, &unread)?;
            tools::show(&tools, seen)?;
            let (found, left) = (findings.len(), unread.len());
            say(format!(
                "{found} finding(s) in {reviewed} file(s); {suppressed} suppressed; {left} file(s) \
                 not reviewed"
            ))?;
        }
        match () {
            () if reviewed == 0 => Err(Error::file(&self.path, "no Python here could be reviewed")),
            () if findings.is_empty() && unread.is_empty() => Ok(Outcome::Fine),
            () => Ok(Outcome::Findings),
        }
    }
}

fn show(findings: &[ReviewFinding], unread: &[Unread]) -> Result<(), Error> {
    for ReviewFinding { rule, severity, path, line, message, fix } in findings {
        say(format!("{path}:{line}  {severity}  {rule}"))?;
        say(format!("  {message}"))?;
        say(format!("  fix: {fix}"))?;
        say("")?;
    }
    unread.iter().try_for_each(|Unread { path, line, reason }| {
        say(format!("{path}:{line}  not reviewed: {reason}"))
    })
}
