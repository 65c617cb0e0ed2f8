//! The keeper: one process that serves a client's hooks, and ends with that client.

use std::io::{self, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use leastwise_engine::Engine;
use leastwise_engine::execution::Terminal;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{Pid, test_kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;

use super::session::Session;
use super::socket::READY;
use super::{Address, ClientName, Reply, Request};
use crate::Error;

/// How soon it notices that its client has gone.
const POLL: Duration = Duration::from_millis(200);

const NO_STREAMS: &str = "Leastwise: the command didn't run, since its standard input and output \
    didn't reach Leastwise. Make the call again.";

struct Keeper {
    session: Session,
    client: ClientName,
    policy: PathBuf,
    /// When the policy that is in force was saved.
    saved: tokio::sync::Mutex<Option<SystemTime>>,
}

pub async fn keep(
    engine: &Arc<Engine>,
    (client, role): (ClientName, String),
    policy: &Path,
    owner: i32,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    // A client ends a hook's whole group of processes, and Ctrl-C reaches that too.
    let _ = rustix::process::setsid();
    let address = Address::new(&engine.state.folder, client, &role, owner);
    let socket = address.path().to_owned();
    let listen = |name: &Path| {
        drop(std::fs::remove_file(name));
        let listener = UnixListener::bind(name)?;
        io::stdout().write_all(READY.as_bytes()).map(|()| listener)
    };
    let keeper = Arc::new(Keeper {
        session: Session::new(engine.clone(), client, role, socket.clone())?,
        client,
        saved: saved(policy).into(),
        policy: policy.into(),
    });
    let listener = address.enter().and_then(listen).map_err(|error| Error::file(&socket, error))?;
    let serve = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(keeper.clone().serve(stream))),
                Err(error) => leastwise_engine::base::open_files::after_failed_accept(error).await,
            }
        }
    };
    let is_needed = || {
        Pid::from_raw(owner).is_some_and(|it| test_kill_process(it) != Err(rustix::io::Errno::SRCH))
            && socket.exists()
    };
    let outlive = async {
        while is_needed() {
            tokio::time::sleep(POLL).await;
        }
    };
    tokio::select! {
        () = serve => {}
        () = outlive => {}
        () = stop => {}
    }
    drop(std::fs::remove_file(&socket));
    let log = socket.with_extension("log");
    if log.metadata().is_ok_and(|file| file.len() == 0) {
        drop(std::fs::remove_file(log));
    }
    Ok(())
}

fn saved(policy: &Path) -> Option<SystemTime> {
    policy.metadata().and_then(|file| file.modified()).ok()
}

impl Keeper {
    async fn serve(self: Arc<Self>, mut stream: UnixStream) -> io::Result<()> {
        let streams = stream.async_io(Interest::READABLE, || receive_streams(&stream)).await?;
        let (input, mut output) = stream.split();
        let (mut input, mut line) = (BufReader::new(input), String::new());
        input.read_line(&mut line).await?;
        let (request, left) = (serde_json::from_str(&line)?, CancellationToken::new());
        let mut answer = Box::pin(self.answer(request, streams, left.clone()));
        let reply = tokio::select! {
            reply = &mut answer => reply,
            _ = input.read_u8() => {
                left.cancel();
                answer.await
            }
        };
        output.write_all(&serde_json::to_vec(&reply)?).await
    }

    async fn answer(
        &self,
        request: Request,
        streams: Vec<OwnedFd>,
        left: CancellationToken,
    ) -> Reply {
        match request {
            Request::Hook { event, variables } => {
                let answer = async {
                    self.follow_policy().await?;
                    self.client.answer(&event, variables, &self.session).await
                };
                let reply = left.run_until_cancelled(answer).await.unwrap_or(Ok(Reply::default()));
                reply.unwrap_or_else(|error| self.client.failure(&event, &error))
            }
            Request::Shell { ticket, cwd, env } => match streams.try_into() {
                Ok(streams) => {
                    self.session.run(&ticket, Terminal { cwd, env, streams }, left).await
                }
                Err(_) => Reply::not_run(NO_STREAMS),
            },
            Request::Command { conversation, command, cwd, env } => {
                // The client would have run it with no input.
                match (<[OwnedFd; 3]>::try_from(streams), std::fs::File::open("/dev/null")) {
                    (Ok([_, output, errors]), Ok(input)) => {
                        let terminal =
                            Terminal { cwd, env, streams: [input.into(), output, errors] };
                        self.session.run_by_text(conversation, command, terminal, left).await
                    }
                    _ => Reply::not_run(NO_STREAMS),
                }
            }
        }
    }

    /// An edit holds from the next event. One that doesn't load blocks, as it would a new client.
    async fn follow_policy(&self) -> Result<(), Error> {
        let (mut known, now) = (self.saved.lock().await, saved(&self.policy));
        if *known != now {
            self.session.engine.reload().await?;
            *known = now;
        }
        Ok(())
    }
}

fn receive_streams(stream: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let (mut byte, mut space) = ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))]);
    let mut extra = RecvAncillaryBuffer::new(&mut space);
    recvmsg(stream, &mut [IoSliceMut::new(&mut byte)], &mut extra, RecvFlags::empty())?;
    let rights = extra.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    rights.flatten().map(|it| Ok(fcntl_setfd(&it, FdFlags::CLOEXEC).map(|()| it)?)).collect()
}
