//! Following the logins that a person makes and ends while the gateway runs.

use std::sync::Arc;
use std::time::Duration;

use super::{Change, Changed, Upstreams};

const POLL: Duration = Duration::from_millis(500);

impl Upstreams {
    pub fn watch_logins(self: &Arc<Self>) {
        let upstreams = Arc::downgrade(self);
        tokio::spawn(self.running.clone().run_until_cancelled_owned(async move {
            loop {
                tokio::time::sleep(POLL).await;
                let Some(upstreams) = upstreams.upgrade() else { return };
                upstreams.logins.read_all().iter().for_each(|it| upstreams.follow_login(it));
            }
        }));
    }

    /// Whether this server last refused a request for want of a login.
    pub fn needs_login(&self, server: &str) -> bool {
        self.takes_login(server) && self.logins.of(server).is_needed()
    }

    /// A new login may be another account's, so it gets new connections. The old ones last until
    /// the calls on them are done.
    pub(super) fn follow_login(&self, server: &str) {
        if !self.takes_login(server) || !self.logins.of(server).has_changed() {
            return;
        }
        let before = self.slots.lock().extract_if(|(name, _), _| name == server).count();
        let all = [Changed::Tools, Changed::Prompts, Changed::Resources, Changed::Restarted];
        for what in all.into_iter().filter(|_| before > 0) {
            drop(self.changes.send(Change { server: server.into(), owner: None, what }));
        }
    }

    fn takes_login(&self, server: &str) -> bool {
        self.policies.current().servers.get(server).is_some_and(|it| it.oauth().is_some())
    }
}
