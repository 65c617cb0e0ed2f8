//! Git in a shell: the user's identity, and no commit of a blank.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use leastwise_core::programs::git;
use leastwise_core::programs::git_config::ConfigLine;

use super::harmless::is_harmless_setting;
use super::home::OWN;
use crate::base::disk::LocalDisk;
use crate::sandboxes::plain_file;

/// How many of a hidden folder's tracked files get a stand-in.
const MAX_TRACKED: usize = 1000;

/// Git can't write the repository's settings, so it must not try to.
const USUAL: &str = "[branch]\nautoSetupMerge = false\n[repack]\nupdateServerInfo = false\n\
    [gc]\nautoDetach = false\n[maintenance]\nautoDetach = false\n";

/// Of a blank, git keeps what it already has. It can't go by inodes, which differ from the host's.
const BLANKS: &str = "[filter \"leastwise\"]\nclean = git cat-file blob :%f\nsmudge = cat\n\
    required = true\n[core]\ncheckStat = minimal\ntrustCtime = false\n";

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn literal(path: &Path) -> String {
    let escape = |c: char| ["\\*?[ !#".contains(c).then_some('\\'), Some(c)];
    path.to_string_lossy().chars().flat_map(escape).flatten().collect()
}

/// The shell's `~/.gitconfig`. The system's git reads the user's, so that their includes count.
pub fn user_settings(home: &Path, env: &[(String, String)], cwd: &Path) -> (PathBuf, String) {
    let passed = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"];
    let mut git = leastwise_sandbox::open_files::command("git");
    git.env_clear().envs(env.iter().filter(|(name, _)| passed.contains(&name.as_str())).cloned());
    git.env("PATH", "/usr/bin:/bin:/usr/local/bin").current_dir(cwd).stdin(Stdio::null());
    let listed = git.args(["config", "--global", "--includes", "--list", "-z"]).output();
    let listed =
        String::from_utf8_lossy(&listed.map(|it| it.stdout).unwrap_or_default()).into_owned();
    let mut text = String::from(USUAL);
    for (name, value) in listed.split('\0').filter_map(|entry| entry.split_once('\n')) {
        let line = ConfigLine::named(name, value);
        let is_plain = name.matches('.').count() == 1 && line.key != "gpgsign";
        let is_alias = line.section == "alias" && !value.starts_with('!');
        if is_plain && (is_alias || is_harmless_setting(&line)) {
            text += &format!("[{}]\n{} = {}\n", line.section, line.key, quoted(value));
        }
    }
    let own = quoted(&home.join(OWN).join("git").to_string_lossy());
    (home.join(".gitconfig"), text + &format!("[include]\npath = {own}\n"))
}

/// What the user has git ignore in every repository.
pub fn user_ignores(home: &Path) -> String {
    let files = [".config/git/ignore", ".gitignore_global", ".gitignore"];
    let read = |name: &&str| plain_file::text(&home.join(name).canonicalize().ok()?);
    files.iter().find_map(read).unwrap_or_default() + "\n"
}

/// The settings by which git leaves these hidden paths alone.
pub fn around_blanks(home: &Path, ignores: &str, blanks: &[&Path]) -> Vec<(PathBuf, String)> {
    let mut by_worktree = BTreeMap::<&Path, Vec<String>>::new();
    for path in blanks {
        if let Some((worktree, inside)) = in_worktree(path) {
            by_worktree.entry(worktree).or_default().push(format!("/{}", literal(inside)));
        }
    }
    let own = |name: String| home.join(OWN).join(name);
    let shown = |path: &Path| quoted(&path.to_string_lossy());
    let (mut all, mut files) =
        (String::new(), vec![(home.join(".config/git/ignore"), ignores.into())]);
    for (number, (worktree, globs)) in by_worktree.into_iter().enumerate() {
        let [settings, ignored, attributes] =
            ["git", "ignore", "attributes"].map(|name| own(format!("{name}{number}")));
        let folders = git::git_folders(&worktree.to_string_lossy(), &LocalDisk);
        let folder = literal(Path::new(folders.first().map_or("", String::as_str)));
        let condition = quoted(&format!("gitdir:{folder}"));
        all += &format!("[includeIf {condition}]\npath = {}\n", shown(&settings));
        let paths = format!(
            "excludesFile = {}\nattributesFile = {}\n",
            shown(&ignored),
            shown(&attributes)
        );
        let filtered = |glob: &String| {
            [glob.clone(), format!("{glob}/**")]
                .map(|it| quoted(&it) + " filter=leastwise\n")
                .concat()
        };
        files.push((attributes, globs.iter().map(filtered).collect()));
        files.push((ignored, format!("{ignores}{}\n", globs.join("\n"))));
        files.push((settings, format!("{BLANKS}{paths}")));
    }
    files.push((own("git".into()), all));
    files
}

fn in_worktree(path: &Path) -> Option<(&Path, &Path)> {
    let worktree = path.ancestors().skip(1).find(|it| it.join(".git").exists())?;
    Some((worktree, path.strip_prefix(worktree).ok()?))
}

/// The files in a hidden folder that git tracks. Without stand-ins it would take them for deleted.
pub fn tracked_in(folder: &Path) -> Vec<String> {
    let find = || {
        let (worktree, inside) = in_worktree(folder).filter(|_| folder.is_dir())?;
        let folders = git::git_folders(&worktree.to_string_lossy(), &LocalDisk);
        let index = plain_file::bytes(&Path::new(folders.first()?).join("index"), 256 << 20)?;
        let start = format!("{}/", inside.to_str()?);
        let name = |at: usize| {
            let rest = index.get(at + start.len()..)?.split(|byte| *byte == 0).next()?;
            let name = str::from_utf8(rest).ok()?;
            name.split('/').all(|part| !["", ".", ".."].contains(&part)).then(|| name.to_owned())
        };
        let names = memchr::memmem::find_iter(&index, &start).filter_map(name).take(MAX_TRACKED);
        Some(names.collect())
    };
    find().unwrap_or_default()
}
