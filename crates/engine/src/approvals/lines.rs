//! A question as plain text, for a terminal or a client's dialog. What matters most comes first.

use leastwise_core::policy::sandbox::{UNCONFINED, WIDEN};
use leastwise_core::record::Remember;
use leastwise_core::text::{printable, quote};
use serde_json::json;

use super::arguments::{Label, Shown};
use super::wording::{RUNS, UNSEEN, clipped, covered, list, quoted, visible};
use super::{Provenance, Question, Reading};

impl Question {
    /// Which question this is, and whose.
    pub fn heading(&self) -> String {
        let user = self.user.as_ref().map(|it| format!("  for {}", quote(it))).unwrap_or_default();
        printable(&format!("{}  {}  by {} ({}){user}", self.id, self.tool, self.role, self.agent))
    }

    /// For a client's dialog that has only yes and no, and shows the call itself. Paths in the
    /// folder `project` start with `./`.
    pub fn for_dialog(&self, project: Option<&str>) -> String {
        let mut lines = vec![format!("Leastwise: {}", self.point())];
        // The reason for one of these would only say that it is critical.
        if ![WIDEN, UNCONFINED].contains(&self.tool.as_str()) && self.unknown_tool().is_none() {
            lines.push(format!("Why: {}.", self.why));
        }
        let lasting = match self.remember.as_ref().filter(|_| self.remembered_by_dialog().is_some())
        {
            Some(offer) => {
                let covers = list(offer.covers.iter().map(covered));
                format!("lets the {} {covers}, for this conversation", self.role)
            }
            None => format!("holds for this one call of the {}", self.role),
        };
        lines.push(format!("A yes {lasting}."));
        let text = Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n");
        project.map_or(text.clone(), |it| text.replace(&format!(" \"{it}/"), " \"./"))
    }

    /// The summary from its verb on, and without the tool, which the dialog names.
    fn point(&self) -> String {
        if let Some(tool) = self.unknown_tool() {
            return format!("use {}. Its effects are not checked.", quoted(&clipped(tool)));
        }
        let act = self.summary.strip_prefix(&format!("The agent {} wants to ", self.role));
        let act = act.unwrap_or(&self.summary);
        let local = |seen| act.strip_suffix(&format!(" with {}. {seen}.", quote(&self.tool)));
        local(UNSEEN).or_else(|| local(RUNS)).map_or(act.into(), |act| format!("{act}."))
    }

    /// The client's name for a tool that its profile lacks.
    fn unknown_tool(&self) -> Option<&str> {
        self.args.get("tool")?.as_str().filter(|_| self.tool.ends_with(".other"))
    }

    /// How a yes in such a dialog is remembered. It never lets private data go a second time.
    pub fn remembered_by_dialog(&self) -> Option<Remember> {
        self.remember.as_ref().filter(|offer| !offer.private).map(|_| Remember::Run)
    }

    /// All else. Only the unchanged lines of an edit that nobody else sees are left out.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("  {}", self.summary), format!("  why: {}", self.why)];
        let values = |vouched| self.values.iter().filter(move |it| it.vouched == vouched);
        lines.extend(values(false).map(provenance));
        let args = Shown::members(&self.args).unwrap_or_default();
        lines.push(format!("  arguments:{}", if args.is_empty() { " none" } else { "" }));
        parts(&args, "    ", !self.outward, &mut lines);
        lines.extend(self.handles.iter().map(|id| {
            format!("  its content holds the text of the handle {id}, which the agent passed on")
        }));
        lines.extend(values(true).map(provenance));
        lines.extend(self.read.iter().map(reading));
        lines.push(format!("  {}", self.remembering));
        lines.push(format!("  expires {}; details: leastwise trace {}", self.expires, self.call));
        lines.iter().map(|line| printable(line)).collect()
    }
}

fn provenance(provenance: &Provenance) -> String {
    let Provenance { argument, value, vouched, source, .. } = provenance;
    let mark = match vouched {
        true => "vouched",
        false if provenance.is_parameter() => "from the host",
        false => "NOT VOUCHED",
    };
    let value = value.as_deref().map_or("null".into(), quoted);
    format!("  {mark}: {} {value}, {source}", argument.as_deref().unwrap_or("link"))
}

fn reading(Reading { what, record, untrusted, private, .. }: &Reading) -> String {
    let kind = match (untrusted, private) {
        (true, true) => "untrusted and private",
        (false, true) => "private",
        _ => "untrusted",
    };
    let record = record.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
    format!("  read, {kind}: {what}{record}")
}

/// Each line of an agent's text stands behind a bar, so that none can pass for one of ours.
fn parts(shown: &[(Label, Shown)], indent: &str, fold: bool, lines: &mut Vec<String>) {
    for (label, part) in shown {
        let label = match label {
            Label::Member(name) => quoted(name),
            Label::Index(at) => format!("[{at}]"),
            Label::Edit => "\"oldText\" (-) to \"newText\" (+)".into(),
        };
        let barred = |line: String| format!("{indent}│ {line}");
        if let Shown::Plain(value) = part {
            lines.push(format!("{indent}{label} = {}", json!(value)));
            continue;
        }
        lines.push(format!("{indent}{label}:"));
        match part {
            Shown::Plain(_) => {}
            Shown::Text(text) => lines.extend(text.split('\n').map(visible).map(barred)),
            Shown::Diff(stretches) => {
                lines.extend(stretches.iter().flat_map(|it| it.marked(fold, visible)).map(barred));
            }
            Shown::Parts(inner) => parts(inner, &format!("{indent}  "), fold, lines),
        }
    }
}
