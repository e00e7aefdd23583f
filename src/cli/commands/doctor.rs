use crate::cli::{Exit, args::Global, output};
use crate::domain::{Result, text::visible};
use crate::jobs::ops::doctor::{self, Check, Health};
use serde_json::json;

pub fn run(global: &Global) -> Result<Exit> {
    let checks = doctor::examine(&global.settings())?;
    let healthy = checks.iter().all(|check| check.status != Health::Failed);
    output::print_result(global.json, &json!({"healthy": healthy, "checks": checks}), || {
        checks.iter().flat_map(lines).collect::<Vec<_>>().join("\n")
    })?;
    Ok(Exit::passed(healthy))
}

fn lines(check: &Check) -> impl Iterator<Item = String> {
    let fixes = check.fix.iter().flat_map(|fix| fix.lines()).map(|fix| format!("fix: {fix}"));
    check.detail.lines().map(str::to_owned).chain(fixes).enumerate().map(|(index, line)| {
        let (status, name) = if index == 0 { (check.status.name(), check.name) } else { ("", "") };
        format!("{status:8}{name:13}{}", visible(&line))
    })
}
