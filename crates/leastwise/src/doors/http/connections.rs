//! Accepting connections, and closing those that are idle.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use leastwise_engine::base::open_files;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const HANDSHAKE_WAIT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1024;
/// How long a new connection is spared when room is short, so that its request can arrive.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Connections {
    pub routes: Router,
    pub tls: Option<TlsAcceptor>,
    /// How long one may wait for the head of its next request.
    pub idle: Duration,
    /// No more are accepted, and each ends once it has answered.
    pub refusing: CancellationToken,
}

impl Connections {
    /// Resolves once it refuses new ones, and the last has ended.
    pub async fn serve(self, listener: TcpListener) {
        let open = TaskTracker::new();
        self.refusing.run_until_cancelled(self.accept(listener, &open)).await;
        open.close();
        open.wait().await;
    }

    async fn accept(&self, listener: TcpListener, open: &TaskTracker) {
        // The rest are for the store, servers and sandboxes.
        let crowd = open_files::limit() / 4 * 3;
        let (handshakes, warned) = (Arc::new(Semaphore::new(MAX_HANDSHAKES)), Mutex::new(None));
        let (mut leave, mut since) = (self.refusing.child_token(), None::<Instant>);
        loop {
            let accepted = listener.accept().await;
            let is_short = accepted.is_err() || open.len() as u64 >= crowd;
            if is_short && since.is_none_or(|since| since.elapsed() >= GRACE) {
                std::mem::replace(&mut leave, self.refusing.child_token()).cancel();
                since = Some(Instant::now());
                if accepted.is_ok() {
                    let what =
                        format!("{} connections are open, so idle ones are closed", open.len());
                    open_files::warn(&warned, &what);
                }
            }
            match accepted {
                Ok((stream, _)) => {
                    open.spawn(self.clone().greet(stream, handshakes.clone(), leave.clone()));
                }
                Err(error) => open_files::after_failed_accept(error).await,
            }
        }
    }

    /// Once `leave` fires, the connection ends as soon as it is idle.
    async fn greet(self, stream: TcpStream, handshakes: Arc<Semaphore>, leave: CancellationToken) {
        drop(stream.set_nodelay(true));
        let spared_until = Instant::now() + GRACE;
        let mut must_leave = pin!(async {
            leave.cancelled().await;
            self.refusing.run_until_cancelled(tokio::time::sleep_until(spared_until.into())).await;
        });
        let Some(tls) = &self.tls else { return self.answer(stream, must_leave).await };
        let handshake = Box::pin(async {
            let _turn = handshakes.acquire().await.ok()?;
            tokio::time::timeout(HANDSHAKE_WAIT, tls.accept(stream)).await.ok()?.ok()
        });
        let stream = tokio::select! {
            stream = handshake => stream,
            () = &mut must_leave => None,
        };
        if let Some(stream) = stream {
            Box::pin(self.answer(stream, must_leave)).await;
        }
    }

    async fn answer(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        must_leave: impl Future<Output = ()>,
    ) {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.idle);
        let routes = TowerToHyperService::new(self.routes.clone());
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), routes));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = must_leave => connection.as_mut().graceful_shutdown(),
        }
        drop(connection.await);
    }
}
