//! `precedent doctor`: checks the log, the archive and the keys.

use crate::cli::{args::Global, exit::Exit, output};
use crate::domain::{Result, text::visible};
use crate::jobs::ops::doctor::{self, Check, Health};
use serde_json::json;

pub fn run(global: &Global) -> Result<Exit> {
    let checks = doctor::examine(&global.settings())?;
    let healthy = checks.iter().all(|check| check.status != Health::Failed);
    let value = json!({"healthy": healthy, "checks": checks});
    output::print_result(global.json, &value, || checks.iter().map(check_text).collect())?;
    Ok(Exit::passed(healthy))
}

/// A check's detail and then its fix. Only the first line shows the check's status and name.
fn check_text(check: &Check) -> String {
    let mut lines: Vec<_> = check.detail.lines().map(str::to_owned).collect();
    if let Some(fix) = &check.fix {
        lines.extend(fix.lines().map(|line| format!("fix: {line}")));
    }
    let mut text = String::new();
    for (index, line) in lines.iter().enumerate() {
        let status = if index == 0 { check.status.name() } else { "" };
        let name = if index == 0 { check.name } else { "" };
        text += &format!("{status:8}{name:13}{}\n", visible(line));
    }
    text
}
