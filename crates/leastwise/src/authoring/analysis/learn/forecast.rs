//! How often a policy would have asked on some observed runs, and what might make it ask less.

use std::collections::{BTreeMap, BTreeSet};

use leastwise_core::authority::grant::Strength;
use leastwise_core::calls::Question;
use leastwise_core::policy::Policy;
use leastwise_core::policy::rule::VouchSource;
use leastwise_core::record;
use leastwise_core::text::quote;
use leastwise_core::trust::vouch::Voucher;
use serde::Serialize;

use super::replay::{Observed, Stop, Stopped};

#[derive(Default, Serialize)]
pub struct Forecast {
    pub runs: usize,
    pub calls: usize,
    pub unjudged: usize,
    pub questions: Vec<Case>,
    pub denials: Vec<Case>,
    /// Each would add trust that no run can justify, so none is part of the proposal.
    pub suggestions: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct Case {
    /// The id of its record.
    pub id: String,
    pub run: String,
    pub role: String,
    /// The tool that was called, or what was sent or spawned.
    pub action: String,
    pub reason: String,
    /// The targets and links for which nobody vouches.
    pub unvouched: Vec<String>,
}

impl Forecast {
    pub fn of(policy: &Policy, observed: &Observed) -> Self {
        let replay = observed.replay(policy);
        let (runs, calls, unjudged) = (observed.runs.len(), replay.calls, replay.unjudged);
        let mut forecast = Self { runs, calls, unjudged, ..Self::default() };
        for Stop { event, role, what, .. } in &replay.stops {
            let case = |action, reason: &String| Case {
                id: event.id.clone(),
                run: event.run.clone().unwrap_or_default(),
                role: role.clone(),
                action,
                reason: reason.clone(),
                unvouched: Vec::new(),
            };
            let (action, refusal) = match what {
                Stopped::Asks { call, question, beyond } => {
                    let open = question.values.iter().filter(|(_, by)| *by == Voucher::Nobody);
                    let unvouched = open.filter_map(|(claim, _)| claim.value.clone()).collect();
                    let asked = case(call.tool.clone(), &question.why.reason);
                    forecast.questions.push(Case { unvouched, ..asked });
                    forecast.suggestions.extend(suggest(policy, role, call, question, beyond));
                    continue;
                }
                Stopped::Call(call, refusal) => (call.tool.clone(), refusal),
                Stopped::Message { to, refusal, .. } => (format!("a message to {to}"), refusal),
                Stopped::Spawn(child, refusal) => (format!("spawning {child}"), refusal),
            };
            forecast.denials.push(case(action, &refusal.reason));
        }
        forecast
    }

    /// For each run that would have asked, how often.
    pub fn by_run(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        self.questions.iter().for_each(|case| *counts.entry(case.run.as_str()).or_default() += 1);
        counts
    }
}

fn suggest(
    policy: &Policy,
    role: &str,
    call: &record::Call,
    question: &Question,
    beyond: &BTreeSet<(String, Strength)>,
) -> Vec<String> {
    let (Ok((_, tool)), Ok(own)) = (policy.tool(&call.tool), policy.role(role)) else {
        return Vec::new();
    };
    let name = &call.tool;
    if tool.is_critical() {
        return vec![format!("if {name} only reads, or can be undone, give it a milder `effect`")];
    }
    let rules = || own.own.iter().filter(|written| written.rule.tools.contains(name));
    let source = |source: VouchSource, word: &str, when: &str| {
        let is_off = rules().all(|written| !written.rule.vouch.contains(&source));
        is_off.then(|| format!("if {when}, give {role}'s rule for {name} `vouch = [\"{word}\"]`"))
    };
    if tool.is_inward() && !tool.is_read() {
        let when = "you accept that injected text may change whatever this tool can";
        return Vec::from_iter(source(VouchSource::Inward, "inward", when));
    }
    let mut all = Vec::new();
    for (claim, _) in question.values.iter().filter(|(_, by)| *by == Voucher::Nobody) {
        let Some(argument) = &claim.argument else {
            let when = "the agent may pass on links that the run has read";
            all.extend(source(VouchSource::Cited, "cited", when));
            continue;
        };
        let planted = call.planted.iter().filter(|it| it.argument.as_ref() == Some(argument));
        // A source is a tool's name, and then the id of its call.
        let names = planted.filter_map(|it| it.source.split(' ').next());
        let results = Vec::from_iter(names.filter_map(|it| Some((it, policy.tool(it).ok()?.1))));
        if tool.fetches && results.iter().all(|(_, from)| from.fetches) {
            let when = "the agent may follow links within a site that the user named";
            all.extend(source(VouchSource::Site, "site", when));
        }
        all.extend(results.iter().map(|(from, _)| {
            format!(
                "if {from} returns {} for {name} in a JSON field that no outsider can fill, add \
                 `vouches.FIELD = \"{}\"` to its profile",
                quote(argument),
                claim.kind
            )
        }));
    }
    // While its own rule asks and nothing would help that, more reach would spare no question.
    if !all.is_empty() || question.values.iter().all(|(_, by)| *by != Voucher::Nobody) {
        let reporters = beyond.iter().filter(|(_, strength)| *strength == Strength::Report);
        all.extend(reporters.map(|(reporter, _)| {
            format!("if {reporter} is meant to direct {role}, add \"{name}\" to its `delegates`")
        }));
    }
    all
}
