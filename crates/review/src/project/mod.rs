//! Reviews a Python agent project: text in, findings out.
//!
//! What can't be worked out from the text is no finding, so a quiet review proves nothing.

mod effects;
mod execution;
mod expr;
mod flow;
mod frameworks;
mod messages;
mod module;
mod rules;
mod teams;
mod tools;

use std::collections::HashSet;

use self::expr::Expr;
use self::module::Module;
pub use self::rules::{RULES, Rule, Severity};
pub use self::tools::Tool;

/// One file of a project.
pub struct Source {
    /// With `/` between its parts. Imports are resolved against it.
    pub path: String,
    pub text: String,
}

/// One weak point.
pub struct Finding {
    pub rule: &'static Rule,
    /// The position of the file among the sources.
    pub source: usize,
    /// From 1.
    pub line: usize,
    pub message: String,
}

/// What a review found.
#[derive(Default)]
pub struct Report {
    /// In the order of the sources, then by line.
    pub findings: Vec<Finding>,
    /// Every tool that was seen, with or without signs of an effect.
    pub tools: Vec<Tool>,
    /// How many more findings there are, that a comment suppresses.
    pub suppressed: usize,
    /// The position of each source that was left out, the line at fault, and why.
    pub unread: Vec<(usize, usize, &'static str)>,
}

/// Reviews the sources together, following imports from one to another.
pub fn review(sources: &[Source]) -> Report {
    let mut report = Report::default();
    let parsed: Vec<_> = sources.iter().map(|source| module::parse(&source.text)).collect();
    let mut modules = Vec::new();
    for (position, (source, parsed)) in sources.iter().zip(&parsed).enumerate() {
        let parsed = parsed.as_ref().map_err(|fault| *fault);
        match parsed.and_then(|parsed| Module::new(position, &source.path, parsed)) {
            Ok(module) => modules.push(module),
            Err((line, why)) => report.unread.push((position, line, why)),
        }
    }
    let project = flow::Project::new(&modules);
    let mut found = Found::default();
    let executors = execution::review(&project, &mut found);
    teams::review(&project, &executors, &mut found);
    messages::review(&project, &mut found);

    report.tools = tools::list(&project);

    let guarded = guarded(&project);
    let mut seen = HashSet::new();
    for (rule, at, message) in found.0 {
        let (source, line) = (at.module.position, at.line());
        if guarded.contains(&at) || !seen.insert((rule.id, source, line)) {
            continue;
        }
        if at.is_suppressed(rule.id) {
            report.suppressed += 1;
        } else {
            report.findings.push(Finding { rule, source, line, message });
        }
    }
    report.findings.sort_by_key(|finding| (finding.source, finding.line, finding.rule.severity));
    report
}

/// All that is given to `protect`. A tool's own `exec` stays on the host unless the sandbox is
/// named in its place.
fn guarded<'a>(project: &flow::Project<'a>) -> HashSet<Expr<'a>> {
    let mut guarded = HashSet::new();
    for call in project.calls().filter(|call| call.calls("leastwise.protect")) {
        let held: Vec<_> = project.held(call.arguments()).collect();
        let is_mapped = held.iter().any(|part| part.string() == Some("sandbox.exec"));
        guarded
            .extend(held.into_iter().filter(|&part| is_mapped || !execution::is_evaluator(part)));
    }
    guarded
}

#[derive(Default)]
struct Found<'a>(Vec<(&'static Rule, Expr<'a>, String)>);

impl<'a> Found<'a> {
    fn add(&mut self, rule: &'static Rule, at: Expr<'a>, message: impl Into<String>) {
        self.0.push((rule, at, message.into()));
    }
}
