//! An explanation as text.

use crate::cli::output::{self, Style, paint, row};
use crate::domain::{
    approval::Person,
    event::{Event, Kind, Row},
    text::{clip, visible},
    view::{Details, EventView},
};
use crate::jobs::query::explain::{Explanation, Reasoning};
use serde_json::json;

fn section(title: &str, rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        String::new()
    } else {
        format!("\n{}\n{}", paint(title, Style::Strong), output::table(2, &rows))
    }
}

/// A row for each value that is there.
fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Vec<Vec<String>> {
    facts.into_iter().filter_map(|(name, value)| Some(row![name, clip(&value?, 2000)])).collect()
}

pub fn text(explanation: &Explanation) -> String {
    let event = &explanation.decision;
    let listed =
        |items: &Option<Vec<String>>| items.as_ref().filter(|items| !items.is_empty()).map(|items| items.join(", "));
    let mut out = format!(
        "{}  {}, #{} of {}\n",
        paint(visible(&event.id), Style::Strong),
        visible(&event.kind),
        event.seq,
        event.tenant
    );
    out += &output::table(
        2,
        &facts([
            ("Time", Some(event.at.to_string())),
            ("Agent", event.agent.clone()),
            ("For", event.on_behalf_of.clone()),
            ("By", event.actor.clone()),
            ("Session", event.session.clone()),
            ("Request", event.request_id.clone()),
            ("Action", event.action.clone()),
            ("Target", event.target.clone()),
            ("Arguments", event.args.clone()),
            ("Context", event.context.clone()),
            ("Payload hash", event.payload_hash.clone()),
            ("Entry hash", Some(event.hash.clone())),
            ("Imported from", event.imported_from.clone()),
            ("Detail", event.detail.clone().filter(|_| event.outcome.is_none())),
        ]),
    );
    let agreement = explanation
        .agrees
        .map(|agrees| if agrees { "agrees with the record" } else { "DOES NOT AGREE with the record" }.to_owned());
    let hold = event.expires_at.map(|expiry| {
        format!(
            "{} of {}, before {expiry}",
            event.quorum.unwrap_or(1),
            listed(&event.approvers).unwrap_or("anyone".to_owned())
        )
    });
    out += &section(
        "Decision",
        facts([
            (
                "Outcome",
                event
                    .outcome
                    .map(|outcome| format!("{outcome}{}", if event.enforced() { "" } else { " (not enforced)" })),
            ),
            ("Rule", event.rule.clone()),
            ("Reason", event.reason.clone()),
            ("Signals", listed(&event.signals)),
            ("Route", event.route.clone()),
            ("Needs", hold),
            ("Policy version", event.policy_hash.clone()),
            ("Decided again", agreement),
        ]),
    );
    let lacking: Vec<_> = explanation.lacking.iter().map(|(path, cause)| format!("{path} is {cause}")).collect();
    let doubt = explanation.recorded.as_ref().and_then(|recorded| recorded.approximation.clone());
    if !lacking.is_empty() || doubt.is_some() {
        let effect = doubt.unwrap_or(
            if explanation.recorded.is_some() {
                "the outcome does not depend on it"
            } else {
                "no version of ours decided it"
            }
            .to_owned(),
        );
        out += &format!(
            "\n{} {}.\n",
            paint("This is an approximation:", Style::Warning),
            clip(&lacking.into_iter().chain([effect]).collect::<Vec<_>>().join("; "), 1000)
        );
    }
    out.extend(explanation.recorded.iter().map(|recorded| rules("Rules", recorded)));
    if let Some(cited) = &explanation.team_decision {
        let source = |key: &str| cited.source.get(key).cloned();
        out += &section(
            "Team decision",
            facts([
                ("Id", Some(cited.id.clone())),
                ("Statement", cited.statement.clone()),
                ("Approver", cited.approver.clone()),
                ("Source", source("kind")),
                ("Permalink", source("url")),
                ("Agreed at", source("at")),
            ]),
        );
    }
    out += &section(
        "Model output",
        event.model_output.iter().flat_map(|said| said.lines()).take(60).map(|line| row![clip(line, 2000)]).collect(),
    );
    let mut after: Vec<_> = explanation.later.iter().map(sequel).collect();
    after.extend(
        explanation
            .approval
            .filter(|_| !event.is_history())
            .map(|status| row!["now", format!("the approval is {status}")]),
    );
    if event.outcome.is_some() && !explanation.later.iter().any(|later| Row::kind(later) == Some(Kind::Receipt)) {
        after.push(row!["now", "no receipt is recorded"]);
    }
    out += &section("Afterwards", after);
    if let Some(candidate) = &explanation.candidate {
        let change = if Some(candidate.outcome) == event.outcome { "unchanged" } else { "CHANGED" };
        out += &section(
            "Under the other policy",
            facts([
                ("Outcome", Some(format!("{} ({change})", candidate.outcome))),
                ("Rule", candidate.rule.clone()),
                ("Reason", candidate.reason.clone()),
                ("Route", candidate.route.clone()),
                ("Policy version", Some(candidate.policy_hash.clone())),
                ("Approximation", candidate.approximation.clone()),
            ]),
        );
        out += &rules("Its rules", candidate);
    }
    out
}

fn rules(title: &str, reasoning: &Reasoning) -> String {
    let risk = &reasoning.risk;
    let keywords: Vec<_> = risk.keywords.iter().map(|(word, weight)| format!("{word} ({weight})")).collect();
    let keywords = if keywords.is_empty() {
        "no keyword matched".to_owned()
    } else {
        format!("keywords {}", clip(&keywords.join(", "), 400))
    };
    let threshold = risk.threshold.map_or("no threshold".to_owned(), |threshold| format!("threshold {threshold}"));
    let mut out =
        format!("\n{}\n  Risk score {}/100, {keywords}; {threshold}\n", paint(title, Style::Strong), risk.score);
    for rule in &reasoning.rules {
        let tone = [("matched", Style::Strong), ("undetermined", Style::Warning)]
            .into_iter()
            .find(|(status, _)| *status == rule.status)
            .map_or(Style::Faint, |(_, tone)| tone);
        out += &format!(
            "  {}  {} ({}{})\n",
            paint(format!("{:<12}", rule.status.replace('_', " ")), tone),
            visible(&rule.id),
            rule.outcome,
            if rule.advisory { ", advisory" } else { "" }
        );
        for check in &rule.checks {
            out += &format!("{:18}{}  ←  {}\n", "", check.condition, check.value);
            let amount = |earlier: &crate::jobs::query::explain::Earlier| {
                earlier.unreadable.map_or(format!("+{}", earlier.amount), |cause| format!("({cause})"))
            };
            out += &output::table(
                20,
                &check
                    .earlier
                    .iter()
                    .map(|earlier| row![earlier.at, visible(&earlier.id), clip(&earlier.action, 40), amount(earlier)])
                    .collect::<Vec<_>>(),
            );
        }
    }
    out
}

fn sequel(event: &Event) -> Vec<String> {
    let person = Person::who_signed(event);
    let particulars = match event.view() {
        Ok(EventView::StandingGrant(grant)) => Some(format!("standing, for {}", json!(grant.scope))),
        Ok(EventView::Release(release)) if !release.standing_grants.is_empty() => {
            Some(format!("under the standing grant {}", json!(release.standing_grants)))
        }
        Ok(EventView::Receipt(receipt)) => Some(receipt.status.into_owned()),
        _ => None,
    };
    let groups = if person.groups.is_empty() { String::new() } else { format!(" in {}", person.groups.join(", ")) };
    let parts = [
        event.actor.as_ref().map(|user| format!("by {user}{groups} ({})", person.identified_by)),
        particulars,
        event
            .args
            .clone()
            .or(event.payload_hash.as_ref().map(|hash| format!("sha256:{hash}")))
            .filter(|_| Row::kind(event) != Some(Kind::Released)),
    ];
    row![
        event.at,
        clip(
            &format!("{} {} [{}]", event.kind, parts.into_iter().flatten().collect::<Vec<_>>().join(", "), event.id),
            600
        )
    ]
}
