//! Well-known names of products, files, functions and settings that look like domains.
//!
//! Standing bare, one of these holds none of an agent's data, and can't lead to a site of the
//! agent's choice. Someone may own it, though, so a name that could pass for a service's own site,
//! such as `login.page`, has no place here.

#[rustfmt::skip]
const NAMES: &[&str] = &[
    "ado.net", "asp.net", "json.net", "ml.net", "socket.io", "vb.net",

    "autogen.sh", "bootstrap.sh", "build.sh", "deploy.sh", "entrypoint.sh", "install.sh", "run.sh",
    "setup.sh", "start.sh", "test.sh",

    "configure.ac", "makefile.am", "makefile.in", "manifest.in", "requirements.in",
    "env.example", "env.local", "env.test",

    "asyncio.run", "collections.abc", "date.now", "datetime.datetime.now", "datetime.now",
    "event.data", "event.target", "logger.info", "logging.info", "py.test", "pytest.fail",
    "re.search", "response.data", "subprocess.call", "subprocess.run",

    "0.0.0.0", "127.0.0.1",

    "self.id", "self.name", "this.id", "this.name", "user.email", "user.id", "user.name",
];

/// More punctuation than a sentence needs could spell something.
const MAX_PUNCTUATION: usize = 4;
/// How far back the start of a word is sought.
const MAX_LEAD: usize = 128;

/// Whether `name` is one of them and is a word of its own, with this text before and after it.
/// Nothing may cling to it that some software could take for a part of the link.
pub(super) fn stands_bare(before: &str, name: &str, after: &str) -> bool {
    if !NAMES.iter().any(|known| known.eq_ignore_ascii_case(name)) {
        return false;
    }
    let after = ["'s", "’s"].iter().find_map(|owning| after.strip_prefix(owning)).unwrap_or(after);
    // A call's arguments are searched like any other text.
    let after = if after.starts_with('(') { "" } else { after };
    let tail = up_to_space(after.chars(), MAX_PUNCTUATION + 1);
    let lead = String::from_iter(up_to_space(before.chars().rev(), MAX_LEAD).chars().rev());
    let folders = lead.trim_start_matches(|c| "([*`'\"“‘".contains(c));
    let folders = folders.strip_suffix('.').unwrap_or(folders);
    let is_folder = |name: &str| {
        name == "."
            || !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c))
    };
    tail.chars().count() <= MAX_PUNCTUATION
        && tail.trim_end_matches('?').chars().all(|c| ".,;:!)]*`'\"”’".contains(c))
        && lead.chars().count() < MAX_LEAD
        && folders.split_inclusive('/').all(|part| part.strip_suffix('/').is_some_and(is_folder))
}

fn up_to_space(outwards: impl Iterator<Item = char>, limit: usize) -> String {
    outwards.take_while(|c| !c.is_whitespace()).take(limit).collect()
}
