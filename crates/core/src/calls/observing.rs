//! A call of an observed run. The one evaluator judges it, and its verdict is then waived, unless
//! the call is malformed or names a protected path.

use std::collections::BTreeSet;

use url::Url;

use super::{Call, Context, Examined, argument_wording};
use crate::authority::agent::Agent;
use crate::authority::observed::Waived;
use crate::constraint::path::may_be_within;
use crate::json;
use crate::policy::rule::server_of;
use crate::policy::{Endpoint, Server, Tool};
use crate::programs::join;
use crate::refusal::{Code, Refusal};

/// How many different strings of one call are looked up on disk.
const MAX_STRINGS: usize = 4096;
/// No system takes a longer path, or a longer part of one.
const MAX_PATH_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 255;

/// What is waived for one call. By default, nothing can be.
#[derive(Debug, Default)]
pub(super) struct Waiver {
    pub is_open: bool,
    /// The verdict that enforcing would have stopped at.
    first: Option<Waived>,
    /// Why the call may go ahead only on the policy's own word.
    bar: Option<Refusal>,
}

impl Waiver {
    /// Gives the refusal back if it stands.
    pub fn waive(&mut self, caller: &Agent, asks: bool, refusal: Refusal) -> Result<(), Refusal> {
        if !self.is_open {
            return Err(refusal);
        }
        // As the record of a question has it.
        let code = if asks { Code::NeedsApproval } else { refusal.code };
        let waived = caller.waive(asks, Refusal { code, ..refusal })?;
        self.first.get_or_insert(waived);
        Ok(())
    }

    pub fn close(self) -> Result<Option<Waived>, Refusal> {
        self.bar.filter(|_| self.first.is_some()).map_or(Ok(self.first), Err)
    }
}

impl Agent {
    /// Whether some call of this tool could go ahead, going by its name alone.
    pub fn may_try(&self, tool: &str) -> bool {
        self.grant().names(tool) || self.observes(tool)
    }

    /// The runtime's own tools and rights, and a server's requests for input, are always enforced.
    pub fn observes(&self, tool: &str) -> bool {
        let (server, rest) = tool.split_at(server_of(tool).len());
        self.is_observed()
            && !matches!(server, "leastwise" | "sandbox")
            && (rest.starts_with('.') || matches!(rest, ":resources" | ":prompts"))
    }
}

impl Call {
    /// As [`Self::examine`], but for an observed caller it goes on past a refusal that can be
    /// waived. So that refusal hides no later one that can't.
    pub fn examine_for(mut self, caller: &Agent, context: &Context) -> Examined {
        if !caller.observes(&self.tool) {
            return self.examine(context);
        }
        let mut waiver = Waiver { is_open: true, ..Waiver::default() };
        let outcome = context.policy.tool_or_assumed(&self.tool).and_then(|(server, tool)| {
            let mut waive = |refusal| waiver.waive(caller, false, refusal);
            self.check_name(context).or_else(&mut waive)?;
            let matched = self.matched_as((server, tool), context, waive)?;
            waiver.bar = self.check_strings(server, tool, context).err();
            Ok(matched)
        });
        Examined { call: self, outcome, unmatched: None, waiver }
    }

    /// Where no profile or rule says which arguments are paths, any string but content may be one.
    fn check_strings(
        &self,
        server: &Server,
        tool: &Tool,
        context: &Context,
    ) -> Result<(), Refusal> {
        let Context { policy, disk, key_files, .. } = *context;
        let (mut rest, mut strings) = (self.args.clone(), BTreeSet::new());
        tool.content.iter().for_each(|selector| selector.clear(&mut rest));
        json::edit_strings(&mut rest, &mut |text| {
            strings.extend((1..=MAX_PATH_BYTES).contains(&text.len()).then(|| text.to_owned()));
            None
        });
        if strings.len() > MAX_STRINGS {
            return Err(argument_wording::too_many_strings(MAX_STRINGS));
        }
        let mut folders = BTreeSet::from([policy.base.clone()]);
        folders.extend(match &server.endpoint {
            Endpoint::Command { cwd, .. } => Some(cwd.clone()),
            Endpoint::Host => disk.working_folder(),
            Endpoint::Http { .. } => None,
        });
        let home = disk.environment().remove("HOME").or_else(|| disk.home());
        let reaches_beneath = tool.moves || tool.recursive && !tool.lists_names;
        let is_protected = |path: &String| {
            policy.protected.iter().chain(key_files).any(|protected| {
                may_be_within(path, protected) || reaches_beneath && may_be_within(protected, path)
            })
        };
        for text in &strings {
            let in_url = Url::parse(text).ok().filter(|url| url.scheme() == "file");
            let in_url = in_url.and_then(|url| Some(url.to_file_path().ok()?.to_str()?.into()));
            let at_home = home.as_ref().zip(text.strip_prefix("~/")).map(|(a, b)| join(a, b));
            let mut readings = folders.iter().map(|it| join(it, text)).chain(in_url).chain(at_home);
            // What can't be resolved could lead anywhere, unless no disk could hold its name.
            let is_prose =
                text.split('/').any(|it| it.len() > MAX_NAME_BYTES) && !text.contains("/../");
            if readings.any(|path| disk.resolve(&path).map_or(!is_prose, |it| is_protected(&it))) {
                return Err(argument_wording::protected_string());
            }
        }
        Ok(())
    }
}
