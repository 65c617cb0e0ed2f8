//! How `explain` tells who vouches for a call's values, and what a question could remember.

use leastwise_core::calls::Vouchers;
use leastwise_core::policy::rule::VouchSource;
use leastwise_core::text::quote;
use leastwise_core::trust::answers::Offer;
use leastwise_core::trust::vouch::{Claim, Voucher};
use leastwise_engine::approvals::wording::covered;
use serde::Serialize;

#[derive(Default, Serialize)]
pub(super) struct Vouching {
    values: Vec<ValueVoucher>,
    /// The rule's sources that rest on earlier calls, of which a fresh run has none.
    later: Vec<String>,
    remember: Option<Offer>,
    #[serde(skip)]
    asks: bool,
}

#[derive(Serialize)]
struct ValueVoucher {
    /// None for a link in the content.
    argument: Option<String>,
    value: Option<String>,
    vouched_by: Option<String>,
}

impl Vouching {
    /// `question` is what the call's question offers, if it has one.
    pub fn new(Vouchers { values, sources }: Vouchers, question: Option<Option<Offer>>) -> Self {
        let is_open = values.iter().any(|(_, voucher)| *voucher == Voucher::Nobody);
        let later = sources.iter().filter(|it| is_open && **it != VouchSource::Inward);
        let value = |(claim, voucher): (Claim, Voucher)| ValueVoucher {
            argument: claim.argument,
            value: claim.value,
            vouched_by: match voucher {
                Voucher::Request | Voucher::Picked(_) => Some("the user's request".into()),
                Voucher::Remembered(_) => Some("a remembered answer".into()),
                Voucher::Operator => Some("a constraint of the policy".into()),
                Voucher::Result(_) => Some("an earlier result".into()),
                Voucher::Source(source, _) => {
                    Some(format!("the source `{}` in the rule's `vouch`", name(&source)))
                }
                Voucher::Nobody => None,
            },
        };
        Self {
            later: later.map(name).collect(),
            values: values.into_iter().map(value).collect(),
            asks: question.is_some(),
            remember: question.flatten(),
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines =
            Vec::from_iter(self.values.first().map(|_| {
                "who vouches (which trusted source named each target and link):".to_owned()
            }));
        lines.extend(self.values.iter().map(|ValueVoucher { argument, value, vouched_by }| {
            let value = value.as_deref().map_or("with no plain value".into(), quote);
            let argument = argument.as_deref().unwrap_or("the link");
            format!("  {argument} {value}: {}", vouched_by.as_deref().unwrap_or("nobody"))
        }));
        if !self.later.is_empty() {
            lines.push(format!(
                "  after other calls, these sources in the rule's `vouch` might: {}",
                self.later.join(", ")
            ));
        }
        match &self.remember {
            Some(Offer { covers, private, run_only }) => {
                let span = if *run_only { "for the run" } else { "for the run or always" };
                let private = if *private { ", private data included" } else { "" };
                lines.push(format!(
                    "a yes can be remembered {span}{private}, and then the role may:"
                ));
                lines.extend(covers.iter().map(|it| format!("  {}", covered(it))));
            }
            None if self.asks => lines.push("a yes can't be remembered".into()),
            None => {}
        }
        lines
    }
}

fn name(source: &VouchSource) -> String {
    match source {
        VouchSource::Inward => "inward".into(),
        VouchSource::Made => "made".into(),
        VouchSource::Role(role) => format!("role:{role}"),
        VouchSource::Cited => "cited".into(),
        VouchSource::Site => "site".into(),
    }
}
