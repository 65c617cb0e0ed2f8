//! Replacing a run's secrets, as its user's tokens get refreshed.

use std::sync::Arc;

use leastwise_core::refusal::Refusal;
use leastwise_store::{Mode, Scope, Tx};

use super::Spawner;
use crate::agents::Principal;
use crate::base::run_secrets::Secrets;

impl Spawner {
    /// Only while the run's first agent stands, since its end is what erases them.
    pub(super) async fn replace_secrets(
        &self,
        first: &Arc<Principal>,
        given: &Secrets,
    ) -> Result<(), Refusal> {
        let given = given.checked(self.policies.current())?;
        if first.secrets.current().await.is_ok_and(|current| *current == given) {
            return Ok(());
        }
        let (first, keys) = (first.clone(), self.state.keys.current()?);
        let scope = Scope::run(&first.run);
        let work = move |tx: &mut Tx| match first.standing(tx, &keys.roots)? {
            Ok(_) => first.secrets.replace(tx, given),
            Err(refusal) => Ok(Err(refusal)),
        };
        self.state.store.write(scope, Mode::Sync, work).await?
    }
}
