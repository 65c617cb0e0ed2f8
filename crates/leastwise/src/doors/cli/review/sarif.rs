//! A review as a SARIF 2.1.0 log.

use leastwise_review::project::{RULES, Severity};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{ReviewFinding, Unread};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn log(findings: &[ReviewFinding], unread: &[Unread]) -> Value {
    let rules = RULES.map(|rule| {
        json!({
            "id": rule.id,
            "shortDescription": { "text": rule.summary },
            "help": { "text": rule.fix },
            "defaultConfiguration": { "level": level(rule.severity) },
            "properties": { "tags": ["security"] },
        })
    });
    let results = findings.iter().map(|finding| {
        let rule = RULES.iter().find(|rule| rule.id == finding.rule);
        json!({
            "ruleId": finding.rule,
            "level": rule.map(|rule| level(rule.severity)),
            "message": { "text": format!("{}. Fix: {}.", finding.message, finding.fix) },
            "locations": locations(&finding.path, finding.line),
        })
    });
    let notifications = unread.iter().map(|file| {
        json!({
            "level": "warning",
            "message": { "text": format!("not reviewed: {}", file.reason) },
            "locations": locations(&file.path, file.line),
        })
    });
    let driver =
        json!({ "name": "leastwise", "version": env!("CARGO_PKG_VERSION"), "rules": rules });
    json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/\
                    sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": driver },
            "invocations": [{
                "executionSuccessful": true,
                "toolExecutionNotifications": Vec::from_iter(notifications),
            }],
            "results": Vec::from_iter(results),
        }],
    })
}

fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::High => "error",
        Severity::Medium => "warning",
        Severity::Low => "note",
    }
}

fn locations(path: &str, line: usize) -> Value {
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    let uri = format!("{scheme}{}", utf8_percent_encode(path, ESCAPED));
    let location = json!({ "artifactLocation": { "uri": uri }, "region": { "startLine": line } });
    json!([{ "physicalLocation": location }])
}
