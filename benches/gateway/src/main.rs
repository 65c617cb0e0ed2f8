//! Both ends of the gateway benchmark. They share the cores with the proxy under test, so they do
//! as little as a correct peer can. `bench.py` drives them.

mod caller;
mod echo;
mod http;
mod json;
mod load;
mod neighbour;

use std::process::ExitCode;
use std::time::Duration;

use caller::{Bare, Era, Proxied};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "usage: gateway-bench echo
       gateway-bench load SECONDS TOOL PATH bare
       gateway-bench load|polite SECONDS TOOL PATH ERA PORT CREDENTIAL...
       gateway-bench neighbour results|arguments PATH ERA PORT CREDENTIAL";
/// What a polite caller leaves between its calls.
const PAUSE: Duration = Duration::from_millis(5);

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match run(&args.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("gateway-bench: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &[&str]) -> Result<()> {
    if let ["neighbour", kind, path, era, port, credential] = args {
        let (era, tool) = (Era::parse(era)?, neighbour::tool(kind)?);
        return neighbour::run(Proxied::connect(port.parse()?, era, credential, tool)?, kind, path);
    }
    let [manner @ ("load" | "polite"), seconds, tool, path, route @ ..] = args else {
        return if args == ["echo"] { echo::serve() } else { Err(USAGE.into()) };
    };
    let duration = Duration::try_from_secs_f64(seconds.parse()?)?;
    let load = load::Load { duration, pause: (*manner == "polite").then_some(PAUSE), tool, path };
    match route {
        ["bare"] => load.run(vec![Bare::start()?]),
        [era, port, credentials @ ..] => {
            let (era, port) = (Era::parse(era)?, port.parse()?);
            let connect = |credential: &&str| Proxied::connect(port, era, credential, tool);
            load.run(credentials.iter().map(connect).collect::<Result<_>>()?)
        }
        _ => Err(USAGE.into()),
    }
}
