//! The paths that `sandbox:widen` can never name, whoever would say yes.

use serde_json::Value;

use super::argument_wording::bad_argument;
use super::{Call, Context};
use crate::constraint::path::may_be_within;
use crate::policy::sandbox::{MOUNT, WIDEN};
use crate::refusal::{Code, Refusal};
use crate::trust::runnable::is_runnable;

/// A mount shows all that lies in it, so a folder is refused for what it holds too.
pub(super) fn check_paths(call: &Call, context: &Context) -> Result<(), Refusal> {
    if call.tool != WIDEN {
        return Ok(());
    }
    let Context { policy, grant, disk, .. } = *context;
    let (_, tool) = policy.tool(WIDEN)?;
    let rules = grant.layers().iter().flat_map(|carried| carried.layer.rules_for(MOUNT));
    let mounts = Vec::from_iter(rules.flat_map(|rule| &rule.args).map(|(_, each)| each));
    for access in ["read", "write"] {
        for path in call.args.get(access).and_then(Value::as_array).into_iter().flatten() {
            // The question must show the very path that is opened.
            let is_resolved = |it: &&str| disk.resolve(it).is_ok_and(|to| to == *it);
            let path = path.as_str().filter(|it| it.starts_with('/')).filter(is_resolved);
            let path = path.ok_or_else(|| {
                bad_argument(
                    access,
                    "holds a path that is not absolute, or has a symbolic link or `..` in it",
                )
            })?;
            let touches = |other: &String| may_be_within(path, other) || may_be_within(other, path);
            if policy.protected.iter().chain(context.key_files).any(touches) {
                let what = "is, or holds, the policy, a secret or the runtime's state";
                return Err(refused(
                    Code::ProtectedPath,
                    what,
                    "name a folder that holds none of those",
                ));
            }
            for mount in &mounts {
                let mut roots = mount.under.iter().flatten();
                if mount.excepts(path)
                    || mount.except.is_some() && roots.clone().any(|it| may_be_within(it, path))
                {
                    let what = "is, or may hold, a path that a mount lists under `except`";
                    return Err(refused(Code::Constraint, what, "go on without it"));
                }
                let runs = |root: &String| {
                    may_be_within(path, root) && is_runnable(path, root, tool, policy, disk)
                };
                if access == "write" && roots.any(runs) {
                    let what = "is a file of the project that makes things run";
                    return Err(refused(Code::ProtectedPath, what, "use your tool for editing"));
                }
            }
        }
    }
    Ok(())
}

fn refused(code: Code, what: &str, way: &str) -> Refusal {
    Refusal::new(code, format!("a path that the command asks for {what}"))
        .with_hint(format!("it {what}: {way}"))
}
