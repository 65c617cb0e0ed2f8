//! The frame around every page, and the page for a failure.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::printable;
use leastwise_engine::console::MAX_COUNT;
use maud::{DOCTYPE, Markup, html};

use super::session::{AnyApprover, Operator};
use super::words::{count, prose};

pub type Page = Result<Html<String>, Failure>;

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Overview,
    Runs,
    Records,
    Alerts,
    Approvals,
    Answers,
    None,
}

pub fn framed(operator: &Operator, tab: Tab, title: &str, content: Markup) -> Page {
    let tabs = [
        (Tab::Overview, "/console", "Overview", 0, ""),
        (Tab::Runs, "/console/runs", "Runs", 0, ""),
        (Tab::Records, "/console/records", "Records", 0, ""),
        (Tab::Alerts, "/console/alerts", "Alerts", operator.open_alerts(), "bad"),
        (Tab::Approvals, "/console/approvals", "Approvals", operator.waiting(), "warn"),
        (Tab::Answers, "/console/history", "Answers", 0, ""),
    ];
    let is_open =
        |tab: &Tab| !operator.is_limited() || [Tab::Approvals, Tab::Answers].contains(tab);
    let tabs = tabs.into_iter().filter(|(tab, ..)| is_open(tab));
    let title = match operator.waiting() {
        0 => title.into(),
        waiting => format!("({}) {title}", count(waiting, MAX_COUNT)),
    };
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.top {
            span.brand { img src="/console/icon.svg" alt="" width="22" height="22"; "Leastwise" }
            nav #tabs aria-label="Console" {
                @for (each, href, name, number, tone) in tabs {
                    a href=(href) aria-current=[(each == tab).then_some("page")] {
                        (name)
                        @if !tone.is_empty() {
                            @let tone = if number > 0 { tone } else { "" };
                            " " span.count.(tone) { (count(number, MAX_COUNT)) }
                        }
                    }
                }
            }
            span #status role="status" {}
            @if let Some(name) = operator.name() {
                span #approver { span.unseen { "Logged in as " } (super::text::name(name, 28)) }
            }
            (operator.form("/console/logout", html! { button.quiet { "Log out" } }))
        }
        @if operator.is_observing() {
            aside #observing .warn aria-label="Mode" {
                b { "Observing." }
                " In new runs, calls that the policy would stop go ahead, and are only recorded."
            }
        }
        main #main { (content) }
        div #notice role="alert" {}
    };
    Ok(document(&title, html! { script src="/console/console.js" defer {} }, body))
}

/// The frame alone, from which a page that is not in view takes its counts.
pub async fn counts(AnyApprover(operator): AnyApprover<Operator>) -> Page {
    framed(&operator, Tab::None, "Console", html! {})
}

/// A page that tells nothing of the store.
pub fn bare(title: &str, head: Markup, content: Markup) -> Html<String> {
    document(title, head, html! { main.bare { div.card { h1 { (title) } (content) } } })
}

fn document(title: &str, head: Markup, body: Markup) -> Html<String> {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (printable(title)) " · Leastwise" }
                link rel="icon" href="/console/icon.svg";
                link rel="stylesheet" href="/console/console.css";
                (head)
            }
            body { (body) }
        }
    };
    Html(document.into_string())
}

/// Links to the first page and the next, where there are such.
pub fn pager(first: Option<String>, next: Option<String>) -> Markup {
    html! {
        @if first.is_some() || next.is_some() {
            nav.pager aria-label="Pages" {
                @if let Some(href) = first { a href=(href) { "First page" } }
                @if let Some(href) = next { a href=(href) rel="next" { "Next page" } }
            }
        }
    }
}

/// Cuts a list that was read with one to spare, and gives its last item if there was more.
pub fn cut<T>(items: &mut Vec<T>, size: usize) -> Option<&T> {
    let more = items.len() > size;
    items.truncate(size);
    items.last().filter(|_| more)
}

pub fn how_to_log_in() -> Markup {
    html! {
        p { "To log in, run " code { "leastwise console" } " and open the link that it prints." }
        p { "To have your name in the record, add " code { "--as NAME" } "." }
    }
}

pub struct Failure {
    status: StatusCode,
    why: String,
}

impl Failure {
    pub fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self { status, why: why.into() }
    }

    pub fn logged_out(why: &str) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, why)
    }

    pub fn missing(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("There is no such {what}."))
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.code {
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Conflict => StatusCode::CONFLICT,
            // Anyone may get this far, so the cause stays in the log.
            Code::StoreUnavailable => {
                return Self::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "The store failed. The runtime's log says why.",
                );
            }
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, refusal.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (title, onward) = match self.status {
            StatusCode::UNAUTHORIZED => ("Log in", how_to_log_in()),
            status => (
                status.canonical_reason().unwrap_or_default(),
                html! { p { a href="/console" { "Back to the overview" } } },
            ),
        };
        (self.status, bare(title, html! {}, html! { p.sentence { (prose(&self.why)) } (onward) }))
            .into_response()
    }
}
