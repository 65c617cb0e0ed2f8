//! `doctor`: tries the sandbox and each client's hooks, and says how to mend what fails.

mod hooks;

use std::path::Path;

use clap::Args;
use leastwise_core::policy::sandbox::Sandbox;
use leastwise_engine::sandboxes;
use leastwise_sandbox::{Abilities, Access, Launcher, Mount, Workspace};
use serde::Serialize;
use serde_json::json;

use super::{Locations, Outcome, say};
use crate::Error;

const INSTALL: &str = "on Linux, install bubblewrap 0.7 or later, as with `sudo apt install \
    bubblewrap`; everything except the sandbox works without it";

/// Settings by which a distribution forbids user namespaces, each with the value that does.
const SWITCHES: [(&str, &str, &str); 2] = [
    ("kernel/unprivileged_userns_clone", "0", "sudo sysctl kernel.unprivileged_userns_clone=1"),
    ("user/max_user_namespaces", "0", "sudo sysctl user.max_user_namespaces=15000"),
];

#[derive(Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Diagnosis {
    name: &'static str,
    ok: bool,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Default)]
struct Diagnoses(Vec<Diagnosis>);

impl Diagnoses {
    fn note<T, E: ToString>(
        &mut self,
        name: &'static str,
        outcome: Result<T, E>,
        works: &str,
        fix: &str,
    ) -> Option<T> {
        let (ok, detail) =
            (outcome.is_ok(), outcome.as_ref().map_or_else(E::to_string, |_| works.into()));
        self.0.push(Diagnosis { name, ok, detail, fix: (!ok).then(|| fix.into()) });
        outcome.ok()
    }

    /// Stops at a failure that all the rest would share.
    async fn sandbox(&mut self) -> Option<(Launcher, Workspace)> {
        let (disk, setting) = (Sandbox::default().disk, |name: &str| {
            std::fs::read_to_string(Path::new("/proc/sys").join(name)).ok()
        });
        let launcher = self.note("bubblewrap", sandboxes::launcher(), "found", INSTALL)?;
        let fix = namespace_fix(setting, sandboxes::OWN_PROGRAM.get()?);
        let workspace = self.note(
            "namespaces",
            launcher.workspace(disk, &[]).await,
            "user namespaces can be created",
            &fix,
        )?;
        let fix = "the sandbox needs bubblewrap 0.7 or later, and Linux 5.14 or later with \
            `landlock` in its `lsm=` list";
        let started = succeeds(&launcher, &workspace, &["bash", "-c", ":"]).await;
        self.note("sandbox", started, "runs bash, with Landlock and seccomp", fix)?;
        Some((launcher, workspace))
    }

    async fn run(&mut self) -> Option<()> {
        let ((launcher, workspace), disk) = (self.sandbox().await?, Sandbox::default().disk);
        let fix = "install python3 under /usr, or mount another and name it in `sandbox.python`";
        self.note(
            "python",
            succeeds(&launcher, &workspace, &["python3", "-c", ""]).await,
            "runs in the sandbox",
            fix,
        );
        let overlay = [Mount { path: "/usr/bin".into(), access: Access::Overlay }];
        let fix = "load the kernel's `overlay` module, or use `sandbox.read` in place of \
            `sandbox.overlay` and copy the files into /workspace";
        self.note(
            "overlay",
            launcher.workspace(disk, &overlay).await,
            "copy-on-write views work",
            fix,
        );

        self.0.push(landlock(launcher.abilities()));

        let by = launcher.limits_by();
        let fix = "resource limits apply to each process, and a sandbox's totals are only \
            sampled; for exact totals, start Leastwise with `systemd-run --user --scope -p \
            Delegate=yes`";
        self.0.push(Diagnosis {
            name: "limits",
            ok: true,
            detail: format!("enforced by {by}"),
            fix: (by == "rlimits").then(|| fix.into()),
        });
        Some(())
    }
}

impl Doctor {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let mut checks = Diagnoses::default();
        checks.run().await;
        checks.clients(locations).await?;
        let ok = checks.0.iter().all(|check| check.ok);
        if self.json {
            say(json!({ "ok": ok, "checks": checks.0 }))?;
        }
        for Diagnosis { name, ok, detail, fix } in checks.0.iter().filter(|_| !self.json) {
            say(format!("{:<6} {name:<11} {detail}", if *ok { "ok" } else { "FAILED" }))?;
            fix.iter()
                .flat_map(|fix| fix.lines())
                .try_for_each(|line| say(format!("       {line}")))?;
        }
        Ok(if ok { Outcome::Fine } else { Outcome::Findings })
    }
}

/// Why this machine has no sandbox, if it has none.
pub(super) async fn sandbox_fault() -> Option<String> {
    let mut checks = Diagnoses::default();
    checks.sandbox().await;
    checks.0.into_iter().find(|check| !check.ok).map(|check| check.detail)
}

async fn succeeds(
    launcher: &Launcher,
    workspace: &Workspace,
    command: &[&str],
) -> Result<(), String> {
    let spec =
        sandboxes::spec(&Sandbox::default(), command.iter().map(|word| word.to_string()).collect());
    let mut sandbox = launcher.launch(workspace, spec).await.map_err(|error| error.to_string())?;
    match sandbox.process.wait().await.exit_code {
        0 => Ok(()),
        code => Err(format!("a test command in the sandbox exited with {code}")),
    }
}

/// An older kernel confines as well, and fewer programs work under it.
fn landlock(Abilities { renames, unix_sockets }: Abilities) -> Diagnosis {
    let lacks = [
        (
            renames,
            "before Linux 5.19, Landlock refuses to rename or link a file into another folder \
             (\"Invalid cross-device link\"): `mv` copies instead, but `git mv` and some \
             compilers and installers fail",
        ),
        (
            unix_sockets,
            "before Linux 7.1, Landlock can't keep out the host's Unix sockets, so only a coding \
             client's shell may make one: in Python's `multiprocessing`, use the `fork` or `spawn` \
             method, and no `Manager()`",
        ),
    ];
    let lacks = Vec::from_iter(lacks.iter().filter(|(has, _)| !has).map(|(_, text)| *text));
    let (detail, fix) = match lacks.is_empty() {
        true => ("allows renames across folders, and a sandbox's own Unix sockets", None),
        false => ("is an older version, under which some programs fail", Some(lacks.join("\n"))),
    };
    Diagnosis { name: "landlock", ok: true, detail: detail.into(), fix }
}

fn namespace_fix(setting: impl Fn(&str) -> Option<String>, program: &Path) -> String {
    let is = |name: &str, value: &str| setting(name).is_some_and(|text| text.trim() == value);
    if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        return format!(
            "AppArmor restricts user namespaces. Put these lines in /etc/apparmor.d/leastwise:\n  \
             abi <abi/4.0>,\n  profile leastwise {program:?} flags=(unconfined) {{\n    \
             userns,\n  }}\n\
             then run `sudo apparmor_parser -r /etc/apparmor.d/leastwise`"
        );
    }
    match SWITCHES.iter().find(|(name, value, _)| is(name, value)) {
        Some((.., command)) => format!("user namespaces are switched off; run `{command}`"),
        None => {
            "a container must allow user namespaces and mounts in its seccomp and AppArmor profiles"
                .into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_older_landlock_refuses_is_said() {
        let fix = |version| landlock(Abilities::of_landlock(version)).fix.unwrap_or_default();
        assert!(fix(1).contains("before Linux 5.19") && fix(1).contains("Unix sockets"));
        assert!(!fix(8).contains("5.19") && fix(8).contains("Unix sockets"));
        assert_eq!(fix(9), "");
    }

    #[test]
    fn the_fix_for_namespaces_follows_the_setting_that_forbids_them() {
        let fix = |only: &str, value: &str| {
            namespace_fix(|name| (name == only).then(|| format!("{value}\n")), Path::new("/opt/lw"))
        };
        assert!(
            fix("kernel/apparmor_restrict_unprivileged_userns", "1")
                .contains(r#"profile leastwise "/opt/lw""#)
        );
        assert!(fix("user/max_user_namespaces", "0").contains("sysctl user.max_user_namespaces"));
        assert!(fix("kernel/apparmor_restrict_unprivileged_userns", "0").contains("container"));
    }
}
