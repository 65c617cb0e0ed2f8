//! Putting a refused argument into words. Nothing here decides.

use crate::constraint::selector::Selector;
use crate::refusal::{Code, Refusal};
use crate::text::quote;

pub(super) fn bad_argument(argument: impl ToString, failure: &str) -> Refusal {
    Refusal::new(Code::BadArgument, format!("{} {failure}", quote(&argument.to_string())))
        .with_hint(format!("it {failure}"))
}

pub(super) fn lacks_entry(selector: &Selector, entry: &str) -> Refusal {
    bad_argument(selector, &format!("must be a folder that holds {}", quote(entry)))
}

pub(super) fn undeclared(tool: &str, key: &str) -> Refusal {
    no_argument(tool, key).with_fix(
        "leave it out, or declare it in the tool's schema or profile. If the schema takes further \
         arguments, set `extra_arguments = true` in the profile",
    )
}

/// A resource or a prompt has no schema in which to declare more.
pub(super) fn not_of_feature(tool: &str, key: &str) -> Refusal {
    no_argument(tool, key).with_fix("leave it out")
}

fn no_argument(tool: &str, key: &str) -> Refusal {
    let reason = format!("{} declares no argument {}", quote(tool), quote(key));
    Refusal::new(Code::UndeclaredArgument, reason)
}

pub(super) fn too_many_paths(most: usize) -> Refusal {
    Refusal::new(Code::TooLarge, format!("a call may name at most {most} paths"))
}

pub(super) fn protected(selector: &Selector) -> Refusal {
    let argument = quote(&selector.to_string());
    let reason = format!("{argument} leads to the policy, a secret or the runtime's state");
    Refusal::new(Code::ProtectedPath, reason)
}

pub(super) fn protected_string() -> Refusal {
    let reason = "an argument may lead to the policy, a secret or the runtime's state, which \
                  stay protected in an observed run";
    Refusal::new(Code::ProtectedPath, reason)
        .with_fix("if that argument is not a path, list it as `content` in the tool's profile")
}

pub(super) fn too_many_strings(most: usize) -> Refusal {
    let reason =
        format!("the call has over {most} different strings, too many to check in an observed run");
    Refusal::new(Code::TooLarge, reason)
        .with_fix("describe the tool under `servers` in the policy, and give it a rule")
}
