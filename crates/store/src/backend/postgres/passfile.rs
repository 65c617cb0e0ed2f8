//! libpq's password file, with lines of `host:port:database:user:password`.

use std::path::Path;

use tokio_postgres::Config;
use tokio_postgres::config::Host;

const USUAL_PORT: u16 = 5432;

/// The driver gives every host the same password, so the file must too.
pub fn find(file: &Path, config: &Config) -> Result<Option<String>, String> {
    let text = crate::pem::read(file).map_err(|cause| format!("`passfile`: {cause}"))?;
    let lines = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')).map(fields));
    let user = config.get_user().map(String::from).or(std::env::var("USER").ok());
    let user = user.unwrap_or_default();
    let database = config.get_dbname().unwrap_or(&user);
    let names = config.get_hosts().iter().map(|host| match host {
        Host::Tcp(name) => vec![name.clone()],
        Host::Unix(folder) => vec![folder.to_string_lossy().into(), "localhost".into()],
    });
    let mut hosts = Vec::from_iter(names);
    if hosts.is_empty() {
        hosts.extend(config.get_hostaddrs().iter().map(|address| vec![address.to_string()]));
    }
    let password_of = |(index, names): (usize, &Vec<String>)| {
        let ports = config.get_ports();
        let port = ports.get(index).or(ports.first()).unwrap_or(&USUAL_PORT).to_string();
        let fits = |field: &str, value: &str| field == "*" || field == value;
        lines.iter().find_map(|line| {
            let [host, its_port, its_database, its_user, password, ..] = line.as_slice() else {
                return None;
            };
            let is_it = names.iter().any(|name| fits(host, name))
                && fits(its_port, &port)
                && fits(its_database, database)
                && fits(its_user, &user);
            is_it.then(|| password.clone())
        })
    };
    let mut found = Vec::from_iter(hosts.iter().enumerate().map(password_of));
    found.dedup();
    match found.len() > 1 {
        true => Err("`passfile` must give all the URL's hosts the same password".into()),
        false => Ok(found.pop().flatten()),
    }
}

fn fields(line: &str) -> Vec<String> {
    let (mut all, mut field, mut rest) = (Vec::new(), String::new(), line.chars());
    while let Some(next) = rest.next() {
        match next {
            ':' => all.push(std::mem::take(&mut field)),
            '\\' => field.push(rest.next().unwrap_or(next)),
            _ => field.push(next),
        }
    }
    all.push(field);
    all
}
