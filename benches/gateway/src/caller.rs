//! The two ways to reach the echo server: through a proxy, and straight over its pipes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::Result;
use crate::http::Connection;

const INITIALIZE: &str = concat!(
    r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"#,
    r#""protocolVersion":"2025-11-25","capabilities":{},"#,
    r#""clientInfo":{"name":"load","version":"1"}}}"#
);
const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
const META: &str = concat!(
    r#","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","#,
    r#""io.modelcontextprotocol/clientCapabilities":{}}"#
);

pub trait Caller: Send {
    /// Sends one JSON-RPC request and returns its answer.
    fn exchange(&mut self, request: &str) -> Result<String>;

    /// What its era adds to the members of every request's `params`.
    fn extra_params(&self) -> &'static str {
        ""
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Era {
    Sessions,
    Stateless,
}

impl Era {
    pub fn parse(revision: &str) -> Result<Self> {
        match revision {
            "2025-11-25" => Ok(Self::Sessions),
            "2026-07-28" => Ok(Self::Stateless),
            _ => Err("the era is 2025-11-25 or 2026-07-28".into()),
        }
    }
}

pub struct Proxied {
    connection: Connection,
    era: Era,
}

impl Proxied {
    pub fn connect(port: u16, era: Era, credential: &str, tool: &str) -> Result<Self> {
        let mut connection = Connection::open(port)?;
        connection.add_header("Authorization", &format!("Bearer {credential}"));
        match era {
            Era::Sessions => {
                let session = connection.post(INITIALIZE)?.session.ok_or("no session id")?;
                connection.add_header("Mcp-Session-Id", &session);
                connection.add_header("MCP-Protocol-Version", "2025-11-25");
                connection.post(INITIALIZED)?;
            }
            Era::Stateless => {
                connection.add_header("MCP-Protocol-Version", "2026-07-28");
                connection.add_header("Mcp-Method", "tools/call");
                connection.add_header("Mcp-Name", tool);
            }
        }
        Ok(Self { connection, era })
    }
}

impl Caller for Proxied {
    fn exchange(&mut self, request: &str) -> Result<String> {
        let body = self.connection.post(request)?.body;
        // In an event stream, the answer is the last event.
        let event = body.lines().rev().find_map(|line| line.strip_prefix("data:"));
        Ok(event.map(String::from).unwrap_or(body))
    }

    fn extra_params(&self) -> &'static str {
        if self.era == Era::Stateless { META } else { "" }
    }
}

pub struct Bare {
    server: Child,
    output: BufReader<ChildStdout>,
}

impl Bare {
    pub fn start() -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut server =
            command.arg("echo").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(server.stdout.take().ok_or("no pipe from the server")?);
        Ok(Self { server, output })
    }
}

impl Caller for Bare {
    fn exchange(&mut self, request: &str) -> Result<String> {
        let input = self.server.stdin.as_mut().ok_or("no pipe to the server")?;
        input.write_all([request, "\n"].concat().as_bytes())?;
        let mut answer = String::new();
        self.output.read_line(&mut answer)?;
        Ok(answer)
    }
}
