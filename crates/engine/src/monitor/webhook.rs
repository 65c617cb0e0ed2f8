//! Delivering alerts and questions to the policy's webhook, signed as Standard Webhooks has it.
//!
//! They wait in the store, so a delivery never holds up a call and outlasts a restart.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::join_all;
use hmac::{Hmac, KeyInit, Mac};
use leastwise_core::policy::{Policy, Webhook};
use leastwise_core::refusal::Refusal;
use leastwise_store as store;
use leastwise_store::{Mode, Notice, Scope, Store, Tx, WebhookDelivery, ids};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::Error;
use crate::base::redact::Redactor;
use crate::base::secrets;
use crate::base::secrets::Occasion;
use crate::base::state::State;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Another process may have died with a delivery in hand.
const LOOK_ANYWAY: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(10);
/// With waits that double from a second up to an hour, this is about a day.
const MAX_TRIES: u32 = 35;

pub(super) fn enqueue(tx: &Tx, kind: &str, id: &str, data: Value) -> store::Result<()> {
    let now = ids::now();
    tx.enqueue(
        id,
        &json!({ "type": kind, "timestamp": ids::timestamp(now), "data": data }).to_string(),
        now,
    )
}

/// Delivers until the guard is dropped, if the policy has a webhook.
pub async fn start(policy: &Policy, state: &State) -> Result<Option<DropGuard>, Error> {
    let Some(hook) = &policy.alerts.webhook else { return Ok(None) };
    let webhook_worker =
        WebhookWorker::new(hook, &policy.base, &state.store, &state.redactor).await;
    let webhook_worker = webhook_worker
        .map_err(|cause| Error::setup(format!("the webhook can't be used: {cause}")))?;
    let running = CancellationToken::new();
    tokio::spawn(running.clone().run_until_cancelled_owned(webhook_worker.run()));
    Ok(Some(running.drop_guard()))
}

struct WebhookWorker {
    client: reqwest::Client,
    url: url::Url,
    key: Hmac<Sha256>,
    store: Store,
}

impl WebhookWorker {
    async fn new(
        hook: &Webhook,
        folder: &str,
        store: &Store,
        redactor: &Redactor,
    ) -> Result<Self, String> {
        let secret = Occasion::at(folder).resolve(&hook.secret, redactor).await?;
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => {
                STANDARD.decode(encoded).map_err(|_| "after `whsec_`, its secret must be base64")?
            }
            None => secret.into(),
        };
        Ok(Self {
            client: secrets::http_client()
                .timeout(TIMEOUT)
                .build()
                .map_err(|error| error.to_string())?,
            url: hook.url.clone(),
            key: Hmac::new_from_slice(&key).map_err(|error| error.to_string())?,
            store: store.clone(),
        })
    }

    async fn run(self) {
        let mut notices = self.store.notices();
        loop {
            let pause = self.deliver_due().await.unwrap_or(Duration::from_secs(1));
            let news =
                async { while !matches!(notices.next().await, Notice::Outbox | Notice::Missed) {} };
            drop(tokio::time::timeout(pause, news).await);
        }
    }

    /// Returns how long it is until the next is due.
    async fn deliver_due(&self) -> Result<Duration, Refusal> {
        while let Some(due) = self.store.read(|tx| tx.next_delivery()).await? {
            if let Ok(left @ 1..) = u64::try_from(due - ids::now()) {
                return Ok(Duration::from_millis(left).min(LOOK_ANYWAY));
            }
            join_all(self.claim().await?.into_iter().map(|it| self.deliver(it))).await;
        }
        Ok(LOOK_ANYWAY)
    }

    /// Puts them off for as long as a try can take, so that no other process sends them meanwhile.
    async fn claim(&self) -> Result<Vec<WebhookDelivery>, Refusal> {
        let work = |tx: &mut Tx| {
            let (deliveries, later) =
                (tx.deliveries_due(ids::now())?, ids::now() + TIMEOUT.as_millis() as i64 + 1000);
            deliveries
                .iter()
                .try_for_each(|delivery| tx.postpone(&delivery.id, delivery.tries, later))
                .map(|()| deliveries)
        };
        self.store.write(Scope::common(), Mode::Write, work).await
    }

    async fn deliver(
        &self,
        WebhookDelivery { id, tries, body }: WebhookDelivery,
    ) -> Result<(), Refusal> {
        let time = ids::now() / 1000;
        let signature =
            self.key.clone().chain_update(format!("{id}.{time}.{body}")).finalize().into_bytes();
        let request = self
            .client
            .post(self.url.clone())
            .header("content-type", "application/json")
            .header("webhook-id", &id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", format!("v1,{}", STANDARD.encode(signature)));
        let failure = match request.body(body).send().await {
            Ok(response) => Some(response.status())
                .filter(|status| !status.is_success())
                .map(|status| status.to_string()),
            // The address of a webhook is often a secret itself.
            Err(error) => Some(error.without_url().to_string()),
        };
        let again = failure.is_some() && tries + 1 < MAX_TRIES;
        if let Some(failure) = failure.filter(|_| tries == 0 || !again) {
            tracing::warn!(
                "the webhook did not accept {id}: {failure}; {}",
                if again { "trying again" } else { "giving up" }
            );
        }
        let due = ids::now() + 1000 * (1_i64 << tries.min(12)).min(3600);
        self.store
            .write(Scope::common(), Mode::Write, move |tx| {
                if again { tx.postpone(&id, tries + 1, due) } else { tx.dequeue(&id) }
            })
            .await
    }
}
