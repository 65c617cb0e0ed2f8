//! Marks that come by other ways than a call: opening a handle, a list, and external content.

use std::sync::Arc;

use leastwise_core::json::digest_value;
use leastwise_core::record::{Blanked, Details, External, Open};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::shorten;
use leastwise_core::trust::Marks;
use leastwise_core::trust::handle::{self, Held};
use leastwise_core::trust::label::source_name;
use leastwise_store::{Scope, Tx, ids};
use serde_json::Value;

use super::Content;
use super::reports::Carrier;
use crate::agents::{Principal, Use};
use crate::content::Labelled;

/// What the handles that one request mentions may weigh.
const MAX_HELD_BYTES: usize = 32 << 20;

impl Content {
    /// The handles that a value mentions and the agent holds.
    pub(crate) async fn held(&self, holder: &str, value: &Value) -> Result<Held, Refusal> {
        let (mut held, mut bytes) = (Held::new(), 0);
        for id in handle::mentioned(value)? {
            let (agent, wanted) = (holder.to_owned(), id.clone());
            let found = self.state.store.read(move |tx| tx.held_handle(&agent, &wanted)).await?;
            let found = found.ok_or_else(|| handle::unknown(&id))?;
            bytes += leastwise_core::json::as_text(&found.value).len();
            if bytes > MAX_HELD_BYTES {
                return Err(Refusal::new(
                    Code::TooLarge,
                    "the text behind one request's handles may be at most 32 MiB",
                ));
            }
            held.insert(id, found);
        }
        Ok(held)
    }

    /// `given` is `{"$handle": id}` or the bare id.
    pub async fn open_handle(
        &self,
        principal: &Arc<Principal>,
        given: &Value,
    ) -> Result<Labelled, Refusal> {
        let id = handle::id_of(given)
            .or(given.as_str())
            .ok_or_else(|| Refusal::malformed("`handle` must be a handle or its id"))?;
        let found = self
            .held(&principal.id, &handle::reference(id))
            .await?
            .remove(id)
            .ok_or_else(|| handle::unknown(id))?;
        let marks = found.marks_for(&principal.id);
        let labelled = self.label_if(marks.tainted, principal, &found.source, id, found.value);
        let opened = Open {
            handle: id.into(),
            source: found.source,
            flags: labelled.flag_names(),
            result_marks: marks,
        };
        self.expose(principal, opened.into()).await?;
        self.take_reports(principal, &found.writers, Carrier::Handle).await.map(|()| labelled)
    }

    /// Takes in content that came by no call or message. It is a report from each of `from`, the
    /// agents that could have written it.
    pub async fn take_external(
        &self,
        principal: &Arc<Principal>,
        source: &str,
        mut content: Value,
        from: Vec<String>,
    ) -> Result<Labelled, Refusal> {
        let writers = if from.is_empty() {
            Default::default()
        } else {
            self.named_writers(principal, from).await?
        };
        let source = shorten(source, 64);
        principal.redactor().value(&mut content);
        let digest = digest_value(content.clone());
        let labelled = self.label_if(true, principal, &source_name(&source), "external", content);
        let taken = External {
            source,
            content_sha256: digest,
            flags: labelled.flag_names(),
            result_marks: Marks::TAINTED,
        };
        self.expose(principal, taken.into()).await?;
        self.take_reports(principal, &writers, Carrier::External).await.map(|()| labelled)
    }

    /// Records that the host kept a text from this agent's model.
    pub async fn note_withheld(
        &self,
        principal: &Arc<Principal>,
        mut blanked: Blanked,
    ) -> Result<(), Refusal> {
        let _slot = self.agents.slot(principal, Use::Action)?;
        if let Some(writer) = &blanked.from {
            self.agents.visible_to(writer, Some(principal)).await?;
        }
        for word in [&mut blanked.content_sha256, &mut blanked.why] {
            *word = shorten(&source_name(word), 64);
        }
        self.expose(principal, blanked.into()).await
    }

    /// Commits a record and its `result_marks`, before the caller delivers what brings them.
    pub(crate) async fn expose(
        &self,
        principal: &Arc<Principal>,
        details: Details,
    ) -> Result<(), Refusal> {
        let marks = details.result_marks();
        let event = principal.event(&ids::fresh(details.kind()), details);
        let (me, keys) = (principal.clone(), self.state.keys.current()?);
        let work = move |tx: &mut Tx| match me.standing(tx, &keys.roots)? {
            Ok(_) => tx.mark(&me.id, marks, &event.id).and_then(|()| tx.append(event)).map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        };
        self.state
            .store
            .write(Scope::run(&principal.run).brief(), principal.mode_for(marks), work)
            .await??;
        principal.note_marks(marks);
        Ok(())
    }
}
