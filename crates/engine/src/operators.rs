//! Named credentials for hosts and approvers, so that a record says who it was and one can be
//! revoked.

use leastwise_core::authority::token::Root;
use leastwise_core::json::digest;
use leastwise_core::record::{self, Duty, signed};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::{is_name, quote};
use leastwise_store as store;
use leastwise_store::{Mode, Scope, Tx, ids};
use serde::{Deserialize, Serialize};

use crate::approvals::{Approver, Users};
use crate::base::channel;
use crate::base::state::State;
use crate::base::user::check_user;

const TYPE: &str = "leastwise-operator+jwt";
const MAX_USERS: usize = 256;

/// A root key signs it, so that no edit of the store can add one.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operator {
    v: u8,
    pub name: String,
    pub duty: Duty,
    /// The only users whose questions it may see and answer. With none, it isn't limited.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<String>,
    cred: String,
}

impl From<Operator> for Approver {
    fn from(Operator { name, users, .. }: Operator) -> Self {
        let users =
            if users.is_empty() { Users::All } else { Users::Only(users.into_iter().collect()) };
        Self { name, users }
    }
}

/// It outlasts the rotation of its key, and not the revocation.
fn verify(jws: &str, roots: &[Root]) -> Option<Operator> {
    let standing = Vec::from_iter(roots.iter().filter(|root| !root.revoked).cloned());
    signed::<Operator>(jws, TYPE, &standing).ok().filter(|operator| operator.v == 1)
}

/// Returns the only copy of its credential.
pub async fn add(
    state: &State,
    name: &str,
    duty: Duty,
    users: Vec<String>,
) -> Result<String, Refusal> {
    if !is_name(&name.replace(['.', '@'], "-")) || channel::ALL.contains(&name) {
        return Err(Refusal::malformed(
            "an operator's name must be up to 64 letters, digits and `_-.@`, and not api, console \
             or library",
        ));
    }
    if !users.is_empty() && duty != Duty::Approver || users.len() > MAX_USERS {
        let reason =
            format!("only an approver can be limited to users, and to at most {MAX_USERS}");
        return Err(Refusal::malformed(reason));
    }
    users.iter().try_for_each(|user| check_user(user))?;
    let credential = ids::credential(rand::random());
    let operator =
        Operator { v: 1, name: name.into(), duty, users: users.clone(), cred: digest(&credential) };
    let jws = state.keys.current()?.signer.sign(TYPE, &operator).map_err(Refusal::malformed)?;
    let added =
        record::Operator { added: Some(name.into()), duty: Some(duty), users, revoked: None };
    let event = store::event(&ids::fresh("op"), added);
    let work = move |tx: &mut Tx| {
        tx.add_operator(&operator.name, &operator.cred, &jws)?.then(|| tx.append(event)).transpose()
    };
    let taken = || {
        Refusal::new(
            Code::Conflict,
            format!(
                "the name {} is or was in use; choose another, since the record tells operators \
                 apart by name",
                quote(name)
            ),
        )
    };
    state
        .store
        .write(Scope::common(), Mode::Sync, work)
        .await?
        .map(|()| credential)
        .ok_or_else(taken)
}

pub async fn revoke(state: &State, name: &str) -> Result<(), Refusal> {
    let revoked = record::Operator { revoked: Some(name.into()), ..Default::default() };
    let (wanted, event) = (name.to_owned(), store::event(&ids::fresh("op"), revoked));
    let work =
        move |tx: &mut Tx| tx.revoke_operator(&wanted)?.then(|| tx.append(event)).transpose();
    state.store.write(Scope::common(), Mode::Sync, work).await?.ok_or_else(|| {
        Refusal::new(Code::NotFound, format!("there is no operator {}", quote(name)))
    })
}

/// Each one's name, and the rest of it unless it is void.
pub async fn list(state: &State) -> Result<Vec<(String, Option<Operator>)>, Refusal> {
    let (all, keys) = (state.store.read(|tx| tx.operators()).await?, state.keys.current()?);
    Ok(all
        .into_iter()
        .map(|(name, jws, revoked)| (name, verify(&jws, &keys.roots).filter(|_| !revoked)))
        .collect())
}

/// Read each time, so that a revocation holds from the next request on every replica.
pub async fn holder(state: &State, credential: &str) -> Result<Option<Operator>, Refusal> {
    let (presented, keys) = (digest(credential), state.keys.current()?);
    let wanted = presented.clone();
    let jws = state.store.read(move |tx| tx.operator(&wanted)).await?;
    Ok(jws.and_then(|jws| verify(&jws, &keys.roots)).filter(|operator| operator.cred == presented))
}

/// The approver of this name, unless it is void.
pub(crate) fn approver(tx: &Tx, name: &str, roots: &[Root]) -> store::Result<Option<Approver>> {
    let operator = tx.operator_named(name)?.and_then(|jws| verify(&jws, roots));
    Ok(operator.filter(|it| it.name == name && it.duty == Duty::Approver).map(Approver::from))
}
