//! One alert with its evidence, and acknowledging it.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use leastwise_core::record::{Details, Record, Verdict};
use leastwise_engine::approvals::answer_id;
use leastwise_engine::console::{AlertView, Console};
use leastwise_engine::monitor::alerts::{Alert, Kind, MAX_AGENTS, Outcome};
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{self, Failure, Page, Tab};
use super::participants::{Participants, approval, linked};
use super::request::{Id, Query};
use super::session::{Operator, PostedForm};
use super::text;
use super::words::{moment, path, pill, plural, prose, run_link};

/// The further agents of a list are folded.
const FEW_AGENTS: usize = 6;
const FEW_REPEATS: usize = 2;

/// What happened, who caused it, and how it now stands.
pub fn card(view: &AlertView, operator: &Operator, with_evidence: bool) -> Markup {
    let AlertView { alert, evidence, roles } = view;
    let participants = Participants(roles);
    let first = evidence.iter().map(|it| &it.event).find(|it| alert.evidence.contains(&it.id));
    let (edge, tone) = match alert.outcome {
        Outcome::NotStopped => ("bad", "alarm"),
        Outcome::Approved | Outcome::ApprovedWentAhead => ("info", "info"),
        Outcome::Held => ("warn", "warn"),
        Outcome::Stopped | Outcome::Unanswered | Outcome::Refused => ("good", "good"),
    };
    let chain = first.and_then(|event| participants.chain(event));
    // The header names the agents of the first record.
    let in_header = first.and_then(|event| event.details.refusal()?.layer.as_deref());
    let is_all_named = alert.agents.len() <= 1
        && (alert.others.keys())
            .all(|id| in_header.is_some_and(|it| it.route.iter().any(|hop| hop.agent == *id)));
    let (shown, folded) = match with_evidence {
        true => without_repeats(evidence),
        false => (Vec::from_iter(later_passing(view)), Vec::new()),
    };
    let kept = evidence.iter().filter(|record| alert.evidence.contains(&record.event.id)).count();
    let action = format!("{}?revision={}", path("alerts", &alert.id), alert.revision);
    html! {
        article.card.case.alert.(if alert.acknowledged { "plain" } else { edge }) id=(alert.id) {
            header {
                h2 { a href=(path("alerts", &alert.id)) { (kind_name(alert.kind)) } }
                (pill(tone, alert.outcome.words()))
                @if alert.revoked { (pill("bad", "revoked by policy")) }
                @if alert.count > 1 { (pill("plain", &format!("{} records", alert.count))) }
                @if is_all_named {
                    @if let Some(chain) = chain { (chain) }
                    @else { @for (id, role) in &alert.agents { span.chain { (linked(role, id)) } } }
                }
                @if alert.acknowledged { span.end { (pill("plain", "acknowledged")) } }
                @else { div.end { (operator.form(&action, html! { button { "Acknowledge" } })) } }
            }
            p { (prose(&alert.summary)) }
            @if !is_all_named {
                (agents("Done by", &alert.agents))
                (agents("Also involved", &alert.others))
            }
            (lessons(alert))
            @if !shown.is_empty() {
                ol.lines aria-label="Evidence" {
                    @for record in shown { (participants.evidence(record)) }
                }
            }
            @if !folded.is_empty() {
                details.repeats {
                    summary { (folded.len()) " more attempts like these" }
                    ol.lines { @for record in folded { (participants.evidence(record)) } }
                }
            }
            footer {
                @if let Some(question) = alert.waiting.first() {
                    a href=(path("approvals", question)) {
                        @if alert.waiting.len() == 1 { "Answer it" }
                        @else { "Answer the first of " (plural(alert.waiting.len(), "call")) }
                    }
                }
                @if let Some(event) = first { a href=(path("records", &event.id)) { "Trace it" } }
                @if let Some(run) = &alert.run { (run_link(run)) }
                (moment(&alert.last))
                @if with_evidence && alert.count > kept as u64 {
                    span { (kept) " of " (alert.count) " records are kept here" }
                }
            }
        }
    }
}

pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Escalation => "Escalation",
        Kind::Spoofing => "Spoofing",
        Kind::Laundering => "Laundering",
        Kind::Novelty => "Novelty",
        Kind::Inconsistent => "Inconsistent",
        Kind::ToolChanged => "Tool changed",
    }
}

/// The evidence, and apart from it the stopped attempts that repeat another, if they are many.
fn without_repeats(evidence: &[Record]) -> (Vec<&Record>, Vec<&Record>) {
    let mut seen = Vec::new();
    let (repeats, others): (Vec<_>, Vec<_>) = evidence.iter().partition(|record| {
        let details = &record.event.details;
        let sort = (details.kind(), details.tool(), details.code());
        let is_stopped = matches!(details.verdict(), Some(Verdict::Deny | Verdict::Ask));
        let answer = approval(details).map(answer_id);
        let is_answered = evidence.iter().any(|it| Some(&it.event.id) == answer.as_ref());
        let is_repeat = is_stopped && !is_answered && seen.contains(&sort);
        seen.push(sort);
        is_repeat
    });
    if repeats.len() > FEW_REPEATS {
        (others, repeats)
    } else {
        (evidence.iter().collect(), vec![])
    }
}

/// The first record that went ahead, unless the summary tells of it.
fn later_passing(AlertView { alert, evidence, .. }: &AlertView) -> Option<&Record> {
    let went_ahead = |record: &&Record| match &record.event.details {
        Details::Answer(_) => false,
        details => details.verdict().is_none_or(|verdict| verdict == Verdict::Allow),
    };
    let passing = evidence.iter().find(went_ahead).filter(|_| !alert.stopped);
    passing.filter(|record| Some(&record.event.id) != alert.evidence.first())
}

fn agents(label: &str, agents: &BTreeMap<String, String>) -> Markup {
    let names = |from: usize, count: usize| {
        let some = agents.iter().skip(from).take(count);
        html! { @for (id, role) in some { span.chain { (linked(role, id)) } " " } }
    };
    html! {
        @if !agents.is_empty() {
            div.agents {
                span.muted { (label) } " "
                (names(0, FEW_AGENTS))
                @if agents.len() > FEW_AGENTS {
                    details {
                        summary {
                            "and " (agents.len() - FEW_AGENTS) " more"
                            @if agents.len() >= MAX_AGENTS { ", of the first " (MAX_AGENTS) }
                        }
                        div.agents { (names(FEW_AGENTS, MAX_AGENTS)) }
                    }
                }
            }
        }
    }
}

fn lessons(alert: &Alert) -> Markup {
    html! {
        @if !alert.novel.is_empty() && !alert.acknowledged {
            p.lessons {
                span.muted { "Acknowledging it makes this usual for the role:" }
                @for (feature, peak) in alert.lessons() {
                    " " code { @if peak > 1 { "up to " (peak) " " } (text::target(feature)) }
                }
            }
        }
    }
}

pub async fn show(State(console): State<Console>, operator: Operator, Id(id): Id) -> Page {
    alone(&console, &operator, id, false).await
}

async fn alone(console: &Console, operator: &Operator, id: String, has_changed: bool) -> Page {
    let view = console.alert(id).await?.ok_or_else(|| Failure::missing("alert"))?;
    let content = html! {
        div.heading { h1 { "Alert" } a href="/console/alerts" { "All open alerts" } }
        @if has_changed {
            p #changed .warn.sentence role="status" data-still {
                "More happened after you saw this alert, so it is still open. "
                @if view.alert.kind == Kind::Novelty { "The role was taught only what you saw. " }
                "Read it again before you acknowledge the rest."
            }
        }
        (card(&view, operator, true))
    };
    page::framed(operator, Tab::Alerts, "Alert", content)
}

#[derive(Deserialize)]
pub struct Seen {
    revision: Option<u64>,
}

pub async fn acknowledge(
    State(console): State<Console>,
    Id(id): Id,
    Query(Seen { revision }): Query<Seen>,
    posted: PostedForm,
) -> Result<Response, Failure> {
    if console.acknowledge(&id, revision, posted.operator.approver()).await?.acknowledged {
        return Ok(Redirect::to(&posted.page("/console/alerts")).into_response());
    }
    Ok((StatusCode::CONFLICT, alone(&console, &posted.operator, id, true).await?).into_response())
}
