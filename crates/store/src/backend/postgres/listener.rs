//! Hearing other replicas' notices.

use std::time::Duration;

use super::link::Link;
use super::url::Target;
use crate::notices::{Listeners, Notice};
use crate::{Fault, Result, fault};

/// A connection that has died without a word is found out by using it.
const CHECK: Duration = Duration::from_secs(10);

pub async fn listen(url: &str, listeners: &Listeners) -> Result<()> {
    let (target, told) = (Target::parse(url).map_err(Fault)?, listeners.clone());
    let mut link = Link::connect(&target, move |it| told.tell(Notice::parse(it.payload()))).await?;
    link.simple("LISTEN leastwise").await?;
    listeners.tell(Notice::Missed);
    while tokio::time::timeout(CHECK, link.closed()).await.is_err() {
        link.simple("").await?;
    }
    Err(fault("the connection was closed"))
}
