//! Git over SSH. The user's `ssh` runs outside the sandbox, with words of our choosing, and the
//! command gets only its streams. So no key or agent enters, and only one repository is reached.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use leastwise_review::command::quoted;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::git::Settings;
use super::outside::Outside;
use crate::egress::inside::PROXY;
use crate::execution::Widening;

const OPTIONS: [&str; 5] =
    ["-T", "-oBatchMode=yes", "-oForwardAgent=no", "-oForwardX11=no", "-oClearAllForwardings=yes"];
const MAX_REQUEST_BYTES: u64 = 4096;
const REQUEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct SshRemote {
    /// `host` or `user@host`.
    login: String,
    port: Option<u16>,
    path: String,
    pushes: bool,
}

impl SshRemote {
    /// From what follows `ssh://`.
    pub fn of_url(rest: &str, pushes: bool) -> Option<Self> {
        let (authority, path) = rest.split_at(rest.find('/')?);
        let path = path.strip_prefix('/').filter(|it| it.starts_with('~')).unwrap_or(path);
        match authority.split_once(':') {
            Some((login, port)) => Self::new(login, Some(port.parse().ok()?), path, pushes),
            None => Self::new(authority, None, path, pushes),
        }
    }

    /// The user's SSH settings may put these into a shell's line, so they hold no syntax.
    pub fn new(login: &str, port: Option<u16>, path: &str, pushes: bool) -> Option<Self> {
        let is_plain = |text: &str, more: &str| {
            (1..=256).contains(&text.len())
                && !text.starts_with('-')
                && text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        (login.splitn(2, '@').all(|it| is_plain(it, "._-")) && is_plain(path, "._-/~+@"))
            .then(|| Self { login: login.into(), port, path: path.into(), pushes })
    }

    pub fn name(&self) -> String {
        let Self { login, port, path, pushes } = self;
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        format!("ssh-{}:{login}{port}:{path}", if *pushes { "push" } else { "fetch" })
    }

    /// As git spells it.
    fn service(&self) -> String {
        format!("git-{}-pack '{}'", if self.pushes { "receive" } else { "upload" }, self.path)
    }
}

struct Bridge {
    outside: Outside,
    remotes: Vec<SshRemote>,
    /// Other users of the machine can reach the listener too.
    token: String,
    errors: OwnedFd,
}

/// Lets a command's git reach these remotes, until the guard is dropped.
pub(super) async fn open(
    outside: Outside,
    remotes: Vec<SshRemote>,
    errors: OwnedFd,
    widening: &mut Widening,
) -> io::Result<DropGuard> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, token) = (listener.local_addr()?, format!("{:032x}", rand::random::<u128>()));
    let script = format!(
        r#"exec 3<>/dev/tcp/{}/{} || exit
printf 'CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n\r\n' >&3
while read -r line <&3 && [ ${{#line}} -gt 1 ]; do :; done
echo "{token} ${{*: -2}}" >&3
cat <&0 >&3 2>/dev/null &
cat <&3
kill $! 2>/dev/null
exit 0"#,
        PROXY.ip(),
        PROXY.port()
    );
    widening.hosts.push(address.to_string());
    widening.env.push(("GIT_SSH_COMMAND".into(), format!("bash -c {} ssh", quoted(&script))));
    widening.env.push(("GIT_SSH_VARIANT".into(), "ssh".into()));
    let (bridge, closing) = (Bridge { outside, remotes, token, errors }, CancellationToken::new());
    tokio::spawn(closing.clone().run_until_cancelled_owned(async move {
        // One at a time, as git makes them.
        while let Ok((stream, _)) = listener.accept().await {
            bridge.serve(stream).await;
        }
    }));
    Ok(closing.drop_guard())
}

impl Bridge {
    async fn serve(&self, mut stream: TcpStream) -> Option<()> {
        let (from_git, mut to_git) = stream.split();
        let (mut from_git, mut request) = (BufReader::new(from_git), String::new());
        let mut head = (&mut from_git).take(MAX_REQUEST_BYTES);
        tokio::time::timeout(REQUEST_WAIT, head.read_line(&mut request)).await.ok()?.ok()?;
        let is_asked =
            |it: &&SshRemote| request == format!("{} {} {}\n", self.token, it.login, it.service());
        let remote = self.remotes.iter().find(is_asked)?;

        let settings = Settings::read(&self.outside, Path::new("/")).await.unwrap_or_default();
        let chosen = std::env::var("GIT_SSH_COMMAND").ok();
        let program = chosen.as_deref().or(settings.of_user("core.sshcommand")).unwrap_or("ssh");
        let mut ssh = self.outside.command("sh")?;
        ssh.args(["-c", &format!("exec env {program} \"$@\""), "ssh"])
            .args(OPTIONS)
            .args(remote.port.map(|port| format!("-p{port}")))
            .args([&remote.login, &remote.service()])
            .stderr(self.errors.try_clone().ok()?);
        let mut child = ssh.spawn().ok()?;
        let (mut input, mut output) = child.stdin.take().zip(child.stdout.take())?;
        let send = async move {
            drop(tokio::io::copy(&mut from_git, &mut input).await);
            drop(input);
            std::future::pending().await
        };
        tokio::select! {
            copied = tokio::io::copy(&mut output, &mut to_git) => copied.ok().map(drop),
            never = send => never,
        }
    }
}
