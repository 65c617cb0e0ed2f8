//! Who vouches for each target and link of a call.

mod found;

use std::collections::{BTreeMap, BTreeSet};

use super::types::Matched;
use super::{Call, Ledger};
use crate::authority::agent::Agent;
use crate::policy::rule::{VouchSource, server_of};
use crate::trust::answers::{Covered, Offer};
use crate::trust::sources::{Fact, made_key};
use crate::trust::vouch::{self, Claim, Requests, Voucher};
use crate::trust::{inheritance, pages};

type Found<L> = Result<Option<Voucher>, <L as Ledger>::Error>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Lookup {
    User,
    Results,
    Source(VouchSource),
}

pub(super) struct Vouching<'a, L> {
    call: &'a Call,
    matched: &'a Matched,
    caller: &'a Agent,
    private: bool,
    pub ledger: &'a mut L,
    /// An answer that nobody has given, taken as given to see whether it would be enough.
    pub supposed: Offer,
    /// By what was asked of [`Ledger::remembered`].
    answers: BTreeMap<(Covered, bool, bool), Option<String>>,
    requests: Option<Requests>,
    /// By the position of a claim. Many layers ask the same.
    known: BTreeMap<(usize, Lookup), Option<Voucher>>,
}

impl<'a, L: Ledger> Vouching<'a, L> {
    pub fn new(
        (call, matched): (&'a Call, &'a Matched),
        caller: &'a Agent,
        private: bool,
        ledger: &'a mut L,
    ) -> Self {
        let (supposed, answers, requests, known) = Default::default();
        Self { call, matched, caller, private, ledger, supposed, answers, requests, known }
    }

    /// The user's own word for the claim at this position.
    pub fn by_user(&mut self, at: usize, claim: &Claim) -> Found<L> {
        if self.covered(Some(claim)).is_some_and(|it| self.supposed.covers.contains(&it)) {
            return Ok(Some(Voucher::Remembered(String::new())));
        }
        self.look_up(at, claim, Lookup::User)
    }

    /// Anyone's, under a rule that turns on `sources`.
    pub fn by_anyone(
        &mut self,
        at: usize,
        claim: &Claim,
        sources: &BTreeSet<VouchSource>,
    ) -> Result<Voucher, L::Error> {
        let mut found = match claim.by_operator {
            true if self.requests()?.name(claim) => Some(Voucher::Request),
            true => Some(Voucher::Operator),
            false => self.by_user(at, claim)?,
        };
        let mut rest =
            [Lookup::Results].into_iter().chain(sources.iter().cloned().map(Lookup::Source));
        while let Some(lookup) = rest.next().filter(|_| found.is_none()) {
            found = self.look_up(at, claim, lookup)?;
        }
        Ok(found.unwrap_or(Voucher::Nobody))
    }

    /// Whether a remembered answer covers a claim, or with none the calls that name no target.
    pub fn is_remembered(
        &mut self,
        claim: Option<&Claim>,
        private: bool,
    ) -> Result<bool, L::Error> {
        let is_supposed = self.covered(claim).is_some_and(|it| self.supposed.covers.contains(&it));
        Ok(is_supposed && (self.supposed.private || !private)
            || self.answer(claim, private)?.is_some())
    }

    /// What an answer would have to cover. None for a call that must be asked about every time.
    pub fn covered(&self, claim: Option<&Claim>) -> Option<Covered> {
        let Matched { tool, runs_code, is_fetch, .. } = self.matched;
        let group = tool.group.as_ref().map(|it| format!("{}:{it}", server_of(&self.call.tool)));
        match claim {
            _ if tool.is_critical() || runs_code.is_some() => None,
            Some(claim) => Covered::of(group.as_ref().unwrap_or(&self.call.tool), claim, *is_fetch),
            None if tool.has_loose_path() => None,
            None => Some(Covered::Tool { tool: self.call.tool.clone() }),
        }
    }

    fn answer(&mut self, claim: Option<&Claim>, private: bool) -> Result<Option<String>, L::Error> {
        let Some(covered) = self.covered(claim) else { return Ok(None) };
        let key = (covered, private, claim.is_some_and(Claim::may_run));
        if let Some(known) = self.answers.get(&key) {
            return Ok(known.clone());
        }
        let found = self.ledger.remembered(&key.0, private, key.2)?;
        self.answers.insert(key, found.clone());
        Ok(found)
    }

    fn look_up(&mut self, at: usize, claim: &Claim, lookup: Lookup) -> Found<L> {
        if let Some(known) = self.known.get(&(at, lookup.clone())) {
            return Ok(known.clone());
        }
        let found = match (&lookup, &claim.value) {
            (Lookup::Source(VouchSource::Inward), _) => {
                // A branch decides every tracked file, those that make things run among them.
                let is_branch = self.matched.tool.git.is_some() && claim.kind != "path";
                let may_run = claim.unreadable || claim.may_run();
                let is_plain = self.matched.tool.is_inward() && !may_run && !is_branch;
                is_plain.then_some(Voucher::Source(VouchSource::Inward, None))
            }
            (_, None) => None,
            (Lookup::User, Some(_)) if self.requests()?.name(claim) => Some(Voucher::Request),
            (Lookup::User, Some(value)) => {
                match self.ledger.knows(&vouch::pick(&claim.kind, value, claim.ignore_case))? {
                    Some(record) => Some(Voucher::Picked(record)),
                    None => self.answer(Some(claim), false)?.map(Voucher::Remembered),
                }
            }
            (Lookup::Results, Some(value)) => {
                vouching_call(self.ledger, self.caller, &claim.kind, value)?.map(Voucher::Result)
            }
            (Lookup::Source(source), Some(value)) => self
                .by_source(source, claim, value)?
                .map(|call| Voucher::Source(source.clone(), Some(call))),
        };
        self.known.insert((at, lookup), found.clone());
        Ok(found)
    }

    /// The call by which a source vouches.
    fn by_source(
        &mut self,
        source: &VouchSource,
        claim: &Claim,
        value: &str,
    ) -> Result<Option<String>, L::Error> {
        let is_target = claim.argument.is_some();
        match source {
            VouchSource::Made if !self.matched.claims.iter().any(Claim::may_run) => {
                let (kind, value) = made_key(&self.call.tool, &claim.kind, value, &claim.within);
                vouching_call(self.ledger, self.caller, &kind, &value)
            }
            VouchSource::Role(_) if !self.matched.sources.contains(source) => Ok(None),
            VouchSource::Role(role) => inheritance::vouching_for(self.caller)
                .find_map(|it| {
                    self.ledger.vouched_by_sender(it, role, &claim.kind, value).transpose()
                })
                .transpose(),
            // Which link an agent picks can spell out what it knows.
            _ if self.private || !self.has_room(source, is_target)? => Ok(None),
            VouchSource::Cited if !is_target => self.ledger.knows(&Fact::Read(value.into())),
            VouchSource::Site if is_target && self.may_follow(claim, value)? => {
                self.ledger.knows(&Fact::OnItsSite(value.into()))
            }
            _ => Ok(None),
        }
    }

    fn may_follow(&mut self, claim: &Claim, link: &str) -> Result<bool, L::Error> {
        let is_plain = self.matched.is_fetch && claim.kind == "url" && !pages::forwards(link);
        let Some(site) = pages::site(link).filter(|_| is_plain) else { return Ok(false) };
        Ok(self.requests()?.name_site(site)
            || self.ledger.knows(&Fact::PickedSite(site.into()))?.is_some())
    }

    /// Whether a source's budget would hold all the call's URLs: its targets, or its links.
    fn has_room(&mut self, source: &VouchSource, targets: bool) -> Result<bool, L::Error> {
        let Some((budget, limit)) = source.budget() else { return Ok(true) };
        let is_alike = |it: &&Claim| it.kind == "url" && it.argument.is_some() == targets;
        let count = self.matched.claims.iter().filter(is_alike).count();
        Ok(self.ledger.spent(budget)? + count as f64 <= limit)
    }

    fn requests(&mut self) -> Result<&Requests, L::Error> {
        let requests = match self.requests.take() {
            Some(requests) => requests,
            None => Requests::new(self.ledger.requests()?),
        };
        Ok(self.requests.insert(requests))
    }
}

/// The call whose result vouches for a value to this agent.
pub fn vouching_call<L: Ledger>(
    ledger: &mut L,
    agent: &Agent,
    kind: &str,
    value: &str,
) -> Result<Option<String>, L::Error> {
    let mut holders = inheritance::vouching_for(agent);
    holders.find_map(|holder| ledger.vouched(holder, kind, value).transpose()).transpose()
}
