//! Holds and standing grants as text.

use super::events::clip_or_dash;
use crate::cli::output::{self, Rows, row};
use crate::domain::{
    approval::Grant,
    text::{clip, grouped, visible},
};
use crate::jobs::query::{
    approvals::{Approval, Listing},
    hold_stats::RuleHolds,
};
use crate::storage::now;
use serde_json::json;

pub fn listing(listing: &Listing) -> String {
    let mut text = if listing.approvals.is_empty() {
        "Nothing is waiting for approval.\n".to_owned()
    } else {
        let mut rows = vec![row!["ID", "STATUS", "TENANT", "AGENT", "ACTION", "APPROVERS", "EXPIRES", "ARGS"]];
        rows.extend(listing.approvals.iter().map(approval_row));
        output::table(0, &rows)
    };
    text.extend(listing.standing_grants.iter().map(standing_grant_line));
    text
}

fn approval_row(Approval { decision, hold }: &Approval) -> Vec<String> {
    let status = format!("{} {}/{}", hold.status(now()), hold.granted_by.len(), hold.quorum);
    row![
        decision.id,
        status,
        decision.tenant,
        clip_or_dash(decision.agent.as_deref(), 30),
        clip_or_dash(decision.action.as_deref(), 40),
        clip(&hold.approvers.join(","), 30),
        hold.expires_at,
        clip_or_dash(decision.args.as_deref(), 70)
    ]
}

fn standing_grant_line(grant: &Grant) -> String {
    let scope = clip(&json!(grant.scope).to_string(), 200);
    format!("Standing grant {} by {} until {}: {scope}\n", grant.id, visible(&grant.by.user), grant.expires_at)
}

pub fn stats_rows(rules: &[RuleHolds]) -> Rows {
    let percent = |share: Option<f64>| share.map_or("-".to_owned(), |share| format!("{:.0}%", 100.0 * share));
    let mut rows = vec![row!["Tenant", "Rule", "Holds", "Granted", "Denied", "Expired", "Pending", "Median wait", ""]];
    for rule in rules {
        rows.push(row![
            rule.tenant,
            clip(rule.rule.as_deref().unwrap_or("(default)"), 60),
            grouped(rule.holds),
            percent(rule.granted_share),
            percent(rule.denied_share),
            percent(rule.expired_share),
            grouped(rule.pending),
            rule.median_wait_seconds.map_or("-".to_owned(), wait_text),
            if rule.always_granted { "never denied" } else { "" }
        ]);
    }
    rows
}

fn wait_text(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}
