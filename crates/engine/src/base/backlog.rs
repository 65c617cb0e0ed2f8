//! A queue of notifications, which drops new ones while too many are unread.
//!
//! Every call has two, and most stay empty. Tokio's channel would allocate 32 slots for each.

use futures::StreamExt;
use futures::channel::mpsc;

const MAX_UNREAD: usize = 1024;
const MAX_UNREAD_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Sender<T>(mpsc::UnboundedSender<T>);

pub struct Receiver<T>(mpsc::UnboundedReceiver<T>);

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = mpsc::unbounded();
    (Sender(sender), Receiver(receiver))
}

impl<T> Sender<T> {
    /// Says whether it was taken. The larger it is, the fewer may be ahead of it, so the queue is
    /// bounded in bytes too.
    pub fn offer(&self, item: T, size: usize) -> bool {
        let unread = self.0.len();
        unread < MAX_UNREAD
            && unread.saturating_mul(size) <= MAX_UNREAD_BYTES
            && self.0.unbounded_send(item).is_ok()
    }

    /// For the answer that ends a stream, which is taken however many are unread.
    pub fn finish(self, item: T) {
        drop(self.0.unbounded_send(item));
    }
}

impl<T> Receiver<T> {
    /// None once it is empty and every sender has gone.
    pub async fn recv(&mut self) -> Option<T> {
        self.0.next().await
    }

    pub fn try_recv(&mut self) -> Option<T> {
        self.0.try_recv().ok()
    }
}
