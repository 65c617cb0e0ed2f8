//! An agent that moves large messages without a pause, until it is stopped.

use crate::Result;
use crate::caller::Caller;

const RESULT_BYTES: usize = 10_000_000;
const ARGUMENT_BYTES: usize = 1_000_000;

/// The tool that it calls for a kind of load.
pub fn tool(kind: &str) -> Result<&'static str> {
    match kind {
        "results" => Ok("bulk_prose"),
        "arguments" => Ok("bulk_count"),
        _ => Err("a neighbour moves `results` or `arguments`".into()),
    }
}

/// Prints a line after each call.
pub fn run(mut caller: impl Caller, kind: &str, path: &str) -> Result<()> {
    let (text, least, proof) = match kind {
        "results" => (RESULT_BYTES.to_string(), RESULT_BYTES, "<untrusted-"),
        _ => (crate::echo::prose(ARGUMENT_BYTES), 0, " bytes came"),
    };
    let (tool, extra) = (tool(kind)?, caller.extra_params());
    let request = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"{tool}","arguments":{{"path":"{path}","text":"{text}"}}{extra}}}}}"#
    );
    loop {
        let answer = caller.exchange(&request)?;
        if answer.len() < least || !answer.contains(proof) {
            return Err(format!("a wrong answer: {answer:.300}").into());
        }
        println!("done");
    }
}
