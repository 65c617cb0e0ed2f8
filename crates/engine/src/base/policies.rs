//! The policy in force, which a reload replaces.

use std::path::Path;
use std::sync::Arc;

use leastwise_core::policy::Policy;

use super::disk;
use super::disk::LocalDisk;
use crate::Error;

/// Earlier policies are kept, so that work under way can go on borrowing from one.
#[derive(Clone)]
pub struct Policies(Arc<(Arc<Policy>, boxcar::Vec<Arc<Policy>>)>);

impl Policies {
    pub fn new(first: Arc<Policy>) -> Self {
        Self(Arc::new((first, boxcar::Vec::new())))
    }

    pub fn current(&self) -> &Arc<Policy> {
        let (first, later) = &*self.0;
        later.count().checked_sub(1).and_then(|last| later.get(last)).unwrap_or(first)
    }

    pub fn with_digest(&self, digest: &str) -> Option<&Arc<Policy>> {
        let (first, later) = &*self.0;
        [first]
            .into_iter()
            .chain(later.iter().map(|(_, policy)| policy))
            .find(|policy| policy.digest == digest)
    }

    pub fn replace(&self, policy: Arc<Policy>) {
        self.0.1.push(policy);
    }
}

/// Loads a policy, logs its warnings, and protects the state folder.
pub fn load(file: &Path, state: &Path) -> Result<Policy, Error> {
    let mut policy = Policy::load(&file.to_string_lossy(), &disk::resolve(file)?, &LocalDisk)?;
    policy.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    policy.protected.push(state.to_string_lossy().into_owned());
    Ok(policy)
}
