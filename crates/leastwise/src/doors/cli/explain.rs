//! `explain`.

use clap::Args;
use leastwise_core::call::{Call, Context};
use leastwise_core::decision::{self, LayerVerdict, Verdict};
use leastwise_core::grant::Via;
use leastwise_core::policy::Policy;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_core::trust::Marks;
use leastwise_core::{edge, json};
use leastwise_engine::base::disk::LocalDisk;
use leastwise_engine::base::keys::Keys;
use leastwise_engine::base::policies;
use leastwise_engine::base::state::State;
use leastwise_engine::calls::CodeReview;
use leastwise_engine::pins;
use leastwise_engine::team::memory;
use serde::Serialize;
use serde_json::{Value, json};

use super::agent::Entry;
use super::{Outcome, Place, say};
use crate::Error;
use crate::authoring::analysis::rehearsal::{FreshRun, Player, Rehearsal};

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    entry: Entry,
    /// How the work goes on from the entry role. Repeat it for each step: spawn:ROLE,
    /// spawn:ROLE:RULES to narrow with JSON, request:ROLE, note:ROLE, report:ROLE, reply:ROLE,
    /// file:ROLE or memory:ROLE, and call:TOOL for the marks of an earlier call
    #[arg(long = "via", value_name = "STEP")]
    steps: Vec<String>,
    /// The last agent has read untrusted content
    #[arg(long)]
    tainted: bool,
    /// The last agent has read private data
    #[arg(long)]
    private: bool,
    /// The tool that the last agent calls
    #[arg(value_name = "SERVER.TOOL")]
    tool: String,
    /// Its arguments
    #[arg(value_name = "JSON", default_value = "{}")]
    args: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Word {
    #[serde(skip_serializing_if = "Option::is_none")]
    layer: Option<String>,
    decision: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl Word {
    fn new(layer: Option<String>, say: LayerVerdict) -> Self {
        let (decision, code, reason) = match say {
            LayerVerdict::Allow => ("allow", None, None),
            LayerVerdict::Ask(why) => ("ask", Some(Code::NeedsApproval), Some(why.to_string())),
            LayerVerdict::Deny(refusal) => ("deny", Some(refusal.code), Some(refusal.to_string())),
        };
        Self { layer, decision, code, reason }
    }
}

impl Explain {
    pub(super) async fn run(self, place: &Place) -> Result<Outcome, Error> {
        let policy = policies::load(&place.policy, &place.folder()?)?;
        let args = json::parse(self.args.as_bytes())
            .map_err(|error| Error::setup(format!("the arguments are not JSON: {error}")))?;
        let call = Call { tool: self.tool.clone(), args };
        let (whole, layers) = match self.last_agent(&policy)? {
            Ok(player) => self.judge(place, &policy, &player, call).await?,
            Err(refusal) => (Word::new(None, LayerVerdict::Deny(refusal)), Vec::new()),
        };
        if self.json {
            let mut all = json!(whole);
            all.as_object_mut().map(|fields| fields.insert("layers".into(), json!(layers)));
            say(all)?;
        } else {
            say(format!("{}  {}", whole.decision, self.tool))?;
            whole.reason.iter().try_for_each(|reason| say(format!("  {reason}")))?;
            layers.first().map_or(Ok(()), |_| say("layer by layer:"))?;
            for Word { layer, decision, reason, .. } in &layers {
                say(format!(
                    "  {decision:<5}  {}",
                    reason.as_ref().or(layer.as_ref()).map_or("", String::as_str)
                ))?;
            }
        }
        Ok(if whole.decision == "allow" { Outcome::Fine } else { Outcome::Findings })
    }

    /// A step that the policy refuses is a verdict. One that makes no sense is an error.
    fn last_agent(&self, policy: &Policy) -> Result<Result<Player, Refusal>, Error> {
        let mut stage = Rehearsal::new(policy);
        let first = stage.open(&self.entry.role, &self.entry.params(policy)?)?;
        let mut player = first.clone();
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
                    stage.spawn(&player, role, narrow.as_ref())
                }
                ("request", None) if policy.role(role)?.service.is_some() => {
                    stage.call_service(&player, role)
                }
                ("request" | "note" | "report", None) => {
                    let by = match how {
                        "request" => Via::Request,
                        "note" => Via::Note,
                        _ => Via::Report,
                    };
                    stage.find(&first, role).and_then(|to| {
                        edge::check_any(policy, &player.agent, &to.agent, by)?;
                        stage.influence(&player, &to, by)
                    })
                }
                ("memory", None) => stage.find(&first, role).and_then(|to| {
                    may_call(&player, memory::WRITE).and(may_call(&to, memory::READ))?;
                    edge::check_min_sender(policy, &player.agent, &to.agent)?;
                    stage.influence(&player, &to, Via::Note)
                }),
                ("reply" | "file", None) => stage
                    .find(&first, role)
                    .and_then(|to| stage.influence(&player, &to, Via::Report)),
                ("call", _) => {
                    let (_, tool) = policy.tool(rest)?;
                    if let Err(refusal) = may_call(&player, rest) {
                        return Ok(Err(refusal));
                    }
                    let is_hidden = player.agent.grant().gives_handle(rest);
                    player.marks = player.marks
                        | Marks {
                            tainted: !tool.trusted && !is_hidden,
                            private: tool.can_be_private() && !is_hidden,
                        };
                    continue;
                }
                _ => {
                    return Err(Error::setup(format!(
                        "{} is not a step; write one such as spawn:reader or request:analyst",
                        quote(step)
                    )));
                }
            };
            player = match next {
                Ok(next) => next,
                Err(refusal) if matches!(refusal.code, Code::UnknownRole | Code::Malformed) => {
                    return Err(refusal.into());
                }
                Err(refusal) => return Ok(Err(refusal)),
            };
        }
        Ok(Ok(player))
    }

    async fn judge(
        &self,
        place: &Place,
        policy: &Policy,
        player: &Player,
        call: Call,
    ) -> Result<(Word, Vec<Word>), Error> {
        let (mut pin, mut key_files, folder) = (None, Vec::new(), place.folder()?);
        if State::exists(&folder) {
            // Someone who tries a new version must be able to go on with the old one.
            let keys = if State::needs_migration(&folder, place.store.as_deref())? {
                tracing::warn!(
                    "the store is of an older version and is left as it is, \
                     so pinned tools are not checked"
                );
                Keys::open(&folder)?.current()?
            } else {
                let state = place.open()?;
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
                "its definition has changed since it was pinned",
            )),
            None => Ok(definition.get("inputSchema")),
        };
        let context = Context {
            policy,
            grant: player.agent.grant(),
            disk: &LocalDisk,
            schema,
            handles: &Default::default(),
            key_files: &key_files,
        };
        let marks = player.marks | Marks { tainted: self.tainted, private: self.private };
        let trusted = policy.role(&self.entry.role)?.entry == Some(true);
        let mut run = FreshRun(self.entry.request.clone().filter(|_| trusted));
        let Ok(layers) =
            decision::layer_by_layer(call.clone(), &context, &player.agent, marks, &mut run);
        let mut examined = call.examine(&context);
        if let Some(review) = CodeReview::of(policy, &player.agent, &examined)? {
            review.judge(&review.findings(), &mut examined);
        }
        let whole = match decision::decide(examined, &player.agent, marks, &mut run) {
            Ok(Verdict::Allow(_)) => LayerVerdict::Allow,
            Ok(Verdict::Ask(question)) => LayerVerdict::Ask(question.why),
            Ok(Verdict::Deny(refusal)) => LayerVerdict::Deny(refusal),
        };
        Ok((
            Word::new(None, whole),
            layers.into_iter().map(|(layer, say)| Word::new(Some(layer), say)).collect(),
        ))
    }
}

fn may_call(player: &Player, tool: &str) -> Result<(), Refusal> {
    let refusal = || {
        Refusal::new(
            Code::NotAllowed,
            format!("at that step, {} may not call {}", player.agent.role, quote(tool)),
        )
    };
    player.agent.grant().names(tool).then_some(()).ok_or_else(refusal)
}
