//! Records that decide nothing, told as sentences: what an agent read, and what operators did.

use leastwise_core::record::{Details, Exit, Keys, Operator};
use maud::{Markup, html};

use super::participants::means;
use super::text;

/// None for a kind that this version doesn't know.
pub fn tell(actor: &Markup, details: &Details) -> Option<Markup> {
    let name = |name: &str| html! { code { (text::name(name, 120)) } };
    Some(match details {
        Details::Open(open) => {
            html! { (actor) " opened a handle to text from " (name(&open.source)) }
        }
        Details::External(it) => html! { (actor) " was given text from " (name(&it.source)) },
        Details::Mark(mark) => {
            html! { (actor) " was marked, since it can now read " (name(&mark.source)) }
        }
        Details::List(list) => html! { (actor) " was shown a list from " (name(&list.source)) },
        Details::Launch(launch) => html! {
            (actor) " was started in a sandbox as " (name(&launch.command.join(" ")))
        },
        Details::Exit(Exit { exit_code, limit, .. }) => html! {
            "The sandbox of " (actor) " ended"
            @if let Some(code) = exit_code { " with exit code " (code) }
            @if let Some(limit) = limit { ", at its limit on " (name(limit)) }
        },
        Details::SetAside(aside) => html! {
            "The file " (name(&aside.path))
            @match &aside.moved_to {
                Some(place) => { " was set aside as " (name(place)) },
                None => " could not be set aside",
            }
        },
        Details::Secret(secret) => html! {
            "The credential " (name(&secret.credential)) " was fetched for " (actor)
        },
        Details::ToolChanged(it) => html! { "The definition of " (name(&it.tool)) " changed" },
        Details::ToolRestored(it) => html! { (name(&it.tool)) " has its old definition again" },
        Details::ToolAccepted(it) => html! {
            "A person accepted the new definition of " (name(&it.tool))
        },
        Details::Policy(_) => html! { "A changed policy was loaded" },
        Details::Keys(Keys { revoked, signer }) => html! {
            "The root keys changed"
            @if let Some(key) = signer { ". " (name(key)) " signs from now on" }
            @if let Some(key) = revoked { ". " (name(key)) " is revoked" }
        },
        Details::Operator(Operator { added: Some(who), .. }) => html! {
            "A credential was made for " (name(who))
        },
        Details::Operator(Operator { revoked: Some(who), .. }) => html! {
            "The credential of " (name(who)) " was revoked"
        },
        Details::Login(login) => html! {
            "A person logged in " (means(&login.by)) ", at " (name(&login.origin))
        },
        Details::Archive(archive) => html! {
            "Records " (archive.first) " to " (archive.last) " were archived"
        },
        _ => return None,
    })
}
