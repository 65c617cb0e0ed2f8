//! One question's card: all that a person answers by, and then what became of the call.

use leastwise_core::record::Remember;
use leastwise_core::text::printable;
use leastwise_engine::approvals::{Provenance, Question, Reading};
use leastwise_engine::console::{AskedCall, LAST_REQUESTS, Request, WholeQuestion};
use maud::{Markup, html};
use serde_json::json;

use super::arguments::{exact, members, of_question};
use super::participants::{arguments, named};
use super::session::Operator;
use super::words::{path, pill, plural, run_link, sentence};
use super::{fate, text};

pub struct Card {
    pub asked: AskedCall,
    /// Without it, the card takes no answer.
    pub question: Option<Question>,
    is_too_large: bool,
    requests: Vec<Request>,
    requests_left_out: usize,
    later_requests: Vec<Request>,
}

impl From<WholeQuestion> for Card {
    fn from(whole: WholeQuestion) -> Self {
        let WholeQuestion {
            asked,
            question,
            is_too_large,
            requests,
            requests_left_out,
            later_requests,
        } = whole;
        let is_too_large =
            is_too_large || requests.iter().chain(&later_requests).any(|it| it.text.is_none());
        let question = question.filter(|_| !is_too_large).and_then(|it| Question::parse(&it));
        Self { asked, question, is_too_large, requests, requests_left_out, later_requests }
    }
}

impl Card {
    /// Whether both can be given one answer.
    pub fn goes_with(&self, next: &Self) -> bool {
        let both = self.question.as_ref().zip(next.question.as_ref());
        both.is_some_and(|(one, next)| one.run == next.run)
    }

    /// Once it is answered, all above its last lines stays where it was.
    pub fn render(&self, operator: &Operator) -> Markup {
        let (asked, (tone, word)) = (&self.asked, fate::word(&self.asked));
        let recorded = asked.call.as_ref().and_then(|call| arguments(&call.event.details));
        html! {
            article.card.case.question.(tone) id=(asked.id) {
                header { h2 { (self.title()) } span.end { (pill(tone, word)) } }
                @if let Some(question) = &self.question {
                    (self.facts(question, operator))
                } @else if self.is_too_large {
                    p {
                        "This call or its request is too long for the queue. "
                        a href=(path("approvals", &asked.id)) { "Read all of it, and answer there" }
                        "."
                    }
                } @else {
                    dl.facts {
                        (self.requests())
                        @if let Some(args) = recorded {
                            dt { "The call, as recorded" } dd { (members(args, true)) }
                        }
                    }
                }
                div.answer id={ (asked.id) "-answer" } {
                    @if let Some(question) = &self.question {
                        (operator.form(&path("approvals", &asked.id), buttons(question, asked)))
                    }
                    p.fate role="status" { (fate::told(asked, operator)) }
                }
                @if !operator.is_limited() && let Some(call) = &asked.call {
                    footer {
                        a href=(path("records", &call.event.id)) { "Trace it" }
                        @if let Some(run) = asked.run() { (run_link(run)) }
                    }
                }
            }
        }
    }

    fn title(&self) -> Markup {
        match &self.question {
            Some(Question { role, agent, tool, .. }) => title(role, agent, tool),
            None => title_of(&self.asked),
        }
    }

    fn facts(&self, question: &Question, operator: &Operator) -> Markup {
        html! {
            dl.facts {
                dt { "What will happen" } dd.summary { (sentence(&question.summary)) }
                @if let Some(user) = &question.user {
                    dt { "For the user" } dd { code { (printable(user)) } }
                }
                (self.requests())
                dt { "Why it asked" } dd.sentence { (sentence(&question.why)) }
                dt { "The exact call" }
                dd {
                    (of_question(question))
                    @for handle in &question.handles {
                        p.muted {
                            "It holds the text of the handle " code { (printable(handle)) }
                            ", which the agent passed on."
                        }
                    }
                }
                @if !question.values.is_empty() {
                    dt { "Where values came from" }
                    @let is_tainted = question.read.iter().any(|it| it.untrusted);
                    dd { @for value in &question.values { (provenance(value, is_tainted)) } }
                }
                @if !question.read.is_empty() {
                    dt { "What it read" }
                    dd { @for each in &question.read { (reading(each, operator)) } }
                }
                dt { "Remembering" } dd.muted { (sentence(&question.remembering)) }
            }
        }
    }

    fn requests(&self) -> Markup {
        let first_of_last = self.requests.len().saturating_sub(LAST_REQUESTS);
        html! {
            @if !self.requests.is_empty() {
                dt { "The request" @if self.requests.len() > 1 { "s before it" } }
                dd {
                    @for (at, each) in self.requests.iter().enumerate() {
                        @if at == first_of_last && self.requests_left_out > 0 {
                            p.muted { "Not shown: " (plural(self.requests_left_out, "turn")) "." }
                        }
                        (request(each))
                    }
                }
            }
            @if !self.later_requests.is_empty() {
                dt { "Said after it asked" }
                dd.later { @for each in &self.later_requests { (request(each)) } }
            }
        }
    }
}

fn title(role: &str, agent: &str, tool: &str) -> Markup {
    html! { (named(role, agent)) " asked to call " code { (text::target(tool)) } }
}

/// Who asked to call what, by the call's record.
pub fn title_of(asked: &AskedCall) -> Markup {
    let Some(call) = &asked.call else { return html! { "A call that is archived" } };
    let (details, agent) = (&call.event.details, call.event.agent.as_deref().unwrap_or_default());
    title(details.role().unwrap_or_default(), agent, details.tool().unwrap_or_default())
}

fn buttons(question: &Question, asked: &AskedCall) -> Markup {
    let is_over = !asked.waits();
    html! {
        button.primary name="approve" value="true" disabled[is_over] { "Approve once" }
        @for how in question.ways_to_remember() {
            button name="remember" value=(how.name()) disabled[is_over] {
                "Approve " (how_long(*how))
            }
        }
        button name="approve" value="false" disabled[is_over] { "Refuse" }
    }
}

pub fn how_long(how: Remember) -> &'static str {
    match how {
        Remember::Run => "for this run",
        Remember::Always => "always",
    }
}

fn request(Request { text, is_untrusted }: &Request) -> Markup {
    html! {
        blockquote.request.tainted[*is_untrusted] {
            @if *is_untrusted {
                p.muted { (pill("tainted", "untrusted")) " Anyone may have written this." }
            }
            @if let Some(text) = text { (text::passage(text)) }
        }
    }
}

/// An agent that read nothing untrusted makes up values in the course of honest work.
fn provenance(value: &Provenance, is_tainted: bool) -> Markup {
    let tone = if is_tainted { "alarm" } else { "plain" };
    html! {
        div.source {
            @if value.vouched { (pill("good", "vouched")) }
            @else if value.is_parameter() { (pill("plain", "from the host")) }
            @else { (pill(tone, "not vouched")) }
            code { (printable(value.argument.as_deref().unwrap_or("link"))) }
            (exact(&json!(value.value)))
            span { (sentence(&value.source)) }
        }
    }
}

fn reading(reading: &Reading, operator: &Operator) -> Markup {
    html! {
        div.reading {
            @if reading.untrusted { (pill("tainted", "untrusted")) }
            @if reading.private { (pill("private", "private")) }
            span { (sentence(&reading.what)) }
            @if !operator.is_limited() && let Some(id) = &reading.record {
                a href=(path("records", id)) { "Its record" }
            }
        }
    }
}
