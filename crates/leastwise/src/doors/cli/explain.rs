//! `explain`.

use clap::Args;
use leastwise_core::calls::{self, Call, Context, LayerVerdict, LayerWord, Verdict};
use leastwise_core::json;
use leastwise_core::messages::edge;
use leastwise_core::policy::Policy;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::route::Via;
use leastwise_core::text::quote;
use leastwise_core::trust::Marks;
use leastwise_engine::base::disk::LocalDisk;
use leastwise_engine::base::keys::Keys;
use leastwise_engine::base::policies;
use leastwise_engine::base::state::State;
use leastwise_engine::calls::CodeReview;
use leastwise_engine::pins;
use leastwise_engine::team::memory;
use serde::Serialize;
use serde_json::{Value, json};

use super::agent::EntryArgs;
use super::vouchers::Vouching;
use super::{Locations, Outcome, say};
use crate::Error;
use crate::authoring::analysis::rehearsal::{FreshRun, Rehearsal, SimulatedAgent};

const STEPS: &str = "\
Nothing is recorded. Exits with 1 if the call would ask a person or be denied.

The first agent has the role given by --role. Each --via says what the current agent does next,
and a step that names a ROLE makes an agent of that role the current one:
  spawn:ROLE        starts that agent
  spawn:ROLE:RULES  the same, and limits it to RULES, a JSON list as in a spawn's `narrow`
  request:ROLE      sends it a request; note:ROLE and report:ROLE send those kinds of message
  reply:ROLE        writes a reply that it opens; file:ROLE, a file that it reads
  memory:ROLE       writes shared memory that it reads
  call:TOOL         calls TOOL, and so reads its result, which may be untrusted or private";

#[derive(Args)]
#[command(after_long_help = STEPS)]
pub struct Explain {
    #[command(flatten)]
    entry: EntryArgs,
    /// One step that comes before the call, such as spawn:ROLE, request:ROLE or call:TOOL. Repeat
    /// it for each step. Without it, the first agent makes the call
    #[arg(long = "via", value_name = "STEP")]
    steps: Vec<String>,
    /// Assume that the last agent has read untrusted text
    #[arg(long)]
    tainted: bool,
    /// Assume that the last agent has read private data
    #[arg(long)]
    private: bool,
    /// The tool that the last agent calls
    #[arg(value_name = "SERVER.TOOL")]
    tool: String,
    /// The call's arguments, as a JSON object
    #[arg(value_name = "JSON", default_value = "{}")]
    args: String,
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Judgement {
    #[serde(skip_serializing_if = "Option::is_none")]
    layer: Option<String>,
    decision: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip)]
    exemption: Option<&'static str>,
}

impl Judgement {
    fn new(layer: Option<String>, say: LayerVerdict) -> Self {
        let (decision, code, reason) = match say {
            LayerVerdict::Allow => ("allow", None, None),
            LayerVerdict::Ask(why) => ("ask", Some(Code::NeedsApproval), Some(why.to_string())),
            LayerVerdict::Deny(refusal) => ("deny", Some(refusal.code), Some(refusal.to_string())),
        };
        Self { layer, decision, code, reason, exemption: None }
    }

    fn of_layer(LayerWord { layer, verdict, exemption }: LayerWord) -> Self {
        Self { exemption, ..Self::new(Some(layer), verdict) }
    }
}

impl Explain {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let policy = policies::load(&locations.policy, &locations.folder()?)?;
        let args = json::parse_request(self.args.as_bytes()).map_err(|error| {
            Error::setup(format!(
                "the arguments are not JSON: {error}; write an object in single quotes, such as \
                 '{{\"to\": \"ada@example.com\"}}'"
            ))
        })?;
        let call = Call { tool: self.tool.clone(), args };
        let (whole, layers, vouching) = match self.last_agent(&policy)? {
            Ok(actor) => self.judge(locations, &policy, &actor, call).await?,
            Err(refusal) => {
                (Judgement::new(None, LayerVerdict::Deny(refusal)), Vec::new(), Vouching::default())
            }
        };
        if self.json {
            let mut all = json!(whole);
            all.as_object_mut().map(|fields| fields.insert("layers".into(), json!(layers)));
            all.as_object_mut().map(|fields| fields.insert("vouching".into(), json!(vouching)));
            say(all)?;
        } else {
            say(format!("{}  {}", whole.decision, self.tool))?;
            whole.reason.iter().try_for_each(|reason| say(format!("  {reason}")))?;
            let heading =
                "layer by layer (each is a set of rules on this agent; the strictest wins):";
            layers.first().map_or(Ok(()), |_| say(heading))?;
            for Judgement { layer, decision, reason, exemption, .. } in &layers {
                let words = reason.as_ref().or(layer.as_ref()).map_or("", String::as_str);
                let exemption = exemption.map(|it| format!(": {it}")).unwrap_or_default();
                say(format!("  {decision:<5}  {words}{exemption}"))?;
            }
            vouching.lines().into_iter().try_for_each(say)?;
        }
        Ok(if whole.decision == "allow" { Outcome::Fine } else { Outcome::Findings })
    }

    /// A step that the policy refuses is a verdict. One that makes no sense is an error.
    fn last_agent(&self, policy: &Policy) -> Result<Result<SimulatedAgent, Refusal>, Error> {
        let mut rehearsal = Rehearsal::new(policy);
        let role = &self.entry.role;
        let first = match rehearsal.open(role, &self.entry.params(policy)?) {
            Err(refusal) if refusal.code == Code::NotAnEntry => Err(refusal.with_fix(format!(
                "give --role the role that starts the run, then one --via spawn:ROLE for each \
                 spawn down to {role}"
            ))),
            opened => opened,
        }?;
        let mut actor = first.clone();
        for step in &self.steps {
            let (how, rest) = step.split_once(':').unwrap_or_default();
            let (role, rules) =
                rest.split_once(':').map_or((rest, None), |(role, rules)| (role, Some(rules)));
            let next = match (how, rules) {
                ("spawn", rules) => {
                    let narrow = rules
                        .map(|rules| json::parse(rules.as_bytes()))
                        .transpose()
                        .map_err(Refusal::malformed)?;
                    rehearsal.spawn(&actor, role, narrow.as_ref())
                }
                ("request", None) if policy.role(role)?.service.is_some() => {
                    rehearsal.call_service(&actor, role)
                }
                ("request" | "note" | "report", None) => {
                    let by = match how {
                        "request" => Via::Request,
                        "note" => Via::Note,
                        _ => Via::Report,
                    };
                    rehearsal.find(&first, role).and_then(|to| {
                        edge::check_any(policy, &actor.agent, &to.agent, by)?;
                        rehearsal.influence(&actor, &to, by)
                    })
                }
                ("memory", None) => rehearsal.find(&first, role).and_then(|to| {
                    may_call(&actor, memory::WRITE).and(may_call(&to, memory::READ))?;
                    edge::check_min_sender(policy, &actor.agent, &to.agent)?;
                    rehearsal.influence(&actor, &to, Via::Note)
                }),
                ("reply" | "file", None) => rehearsal
                    .find(&first, role)
                    .and_then(|to| rehearsal.influence(&actor, &to, Via::Report)),
                ("call", _) => {
                    let (_, tool) = policy.tool(rest)?;
                    if let Err(refusal) = may_call(&actor, rest) {
                        return Ok(Err(refusal));
                    }
                    let is_hidden = actor.agent.grant().gives_handle(rest);
                    actor.marks = actor.marks
                        | Marks {
                            tainted: !tool.trusted && !is_hidden,
                            private: tool.can_be_private() && !is_hidden,
                        };
                    continue;
                }
                _ => {
                    return Err(Error::setup(format!(
                        "{} is not a step; write one such as spawn:reader or request:analyst \
                         (`leastwise explain --help` lists them)",
                        quote(step)
                    )));
                }
            };
            actor = match next {
                Ok(next) => next,
                Err(refusal) if matches!(refusal.code, Code::UnknownRole | Code::Malformed) => {
                    return Err(refusal.into());
                }
                Err(refusal) => return Ok(Err(refusal)),
            };
        }
        Ok(Ok(actor))
    }

    async fn judge(
        &self,
        locations: &Locations,
        policy: &Policy,
        actor: &SimulatedAgent,
        call: Call,
    ) -> Result<(Judgement, Vec<Judgement>, Vouching), Error> {
        let (mut pin, mut key_files, folder) = (None, Vec::new(), locations.folder()?);
        if State::exists(&folder) {
            // Someone who tries a new version must be able to go on with the old one.
            let keys = if State::needs_migration(&folder, locations.store.as_deref())? {
                tracing::warn!(
                    "the store is of an older version and is left as it is, so this verdict \
                     doesn't check the call against the tool's pinned (saved) definition"
                );
                Keys::open(&folder)?.current()?
            } else {
                let state = locations.open()?;
                pin = pins::list(&state).await?.into_iter().find(|pin| pin.tool == call.tool);
                state.keys.current()?
            };
            key_files.clone_from(&keys.files);
        }
        let definition: Value =
            pin.as_ref().and_then(|pin| serde_json::from_str(&pin.pinned).ok()).unwrap_or_default();
        let schema = match pin.and_then(|pin| pin.offered) {
            Some(_) => Err(Refusal::new(
                Code::ToolChanged,
                "the tool's definition has changed since it was pinned (saved); \
                 `leastwise tools` shows the change",
            )),
            None => Ok(definition.get("inputSchema")),
        };
        let context = Context {
            policy,
            grant: actor.agent.grant(),
            disk: &LocalDisk,
            schema,
            handles: &Default::default(),
            key_files: &key_files,
        };
        let marks = actor.marks | Marks { tainted: self.tainted, private: self.private };
        let trusted = policy.role(&self.entry.role)?.entry == Some(true);
        let mut run = FreshRun(self.entry.request.clone().filter(|_| trusted));
        let Ok(layers) =
            calls::layer_by_layer(call.clone(), &context, &actor.agent, marks, &mut run);
        let Ok(vouchers) =
            calls::vouchers(call.clone(), &context, &actor.agent, marks.private, &mut run);
        // Vouching decides nothing for an agent that has read nothing untrusted.
        let vouchers = if marks.tainted { vouchers } else { Default::default() };
        let mut examined = call.examine(&context);
        if let Some(review) = CodeReview::of(policy, &actor.agent, &examined)? {
            review.judge(&review.findings(), &mut examined);
        }
        let (whole, vouching) = match calls::decide(examined, &actor.agent, marks, &mut run) {
            Ok(Verdict::Allow(_)) => (LayerVerdict::Allow, Vouching::new(vouchers, None)),
            Ok(Verdict::Ask(question)) => {
                (LayerVerdict::Ask(question.why), Vouching::new(vouchers, Some(question.offer)))
            }
            Ok(Verdict::Deny(refusal)) => (LayerVerdict::Deny(refusal), Vouching::default()),
        };
        Ok((
            Judgement::new(None, whole),
            layers.into_iter().map(Judgement::of_layer).collect(),
            vouching,
        ))
    }
}

fn may_call(actor: &SimulatedAgent, tool: &str) -> Result<(), Refusal> {
    let refusal = || {
        Refusal::new(
            Code::NotAllowed,
            format!("{} may not call {}, which a --via step needs", actor.agent.role, quote(tool)),
        )
    };
    actor.agent.grant().names(tool).then_some(()).ok_or_else(refusal)
}
