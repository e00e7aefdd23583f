//! Records the demo's made-up week.

use crate::cli::output::{self, Bar};
use crate::domain::{
    Error, Result,
    approval::Person,
    event::Event,
    proposal::{ParseOptions, Proposal},
    time::{DAY, Time},
    view::Note,
};
use crate::jobs::{
    Stores,
    decide::{approvals::Approvals, gate::Gate, receipts::Body},
    demo,
    pipeline::archiver::Archiver,
    policies::{Policies, PolicyFile},
    query::approvals::Approval,
    transfer::{
        import::Imported,
        ingest::{Ingest, Line},
    },
};
use crate::storage::now;
use serde_json::json;

/// The author of the first policy. This name marks a trail as the demo's, so that the demo never adds to real records.
pub const AUTHOR: &str = "precedent demo";
/// The group that approves the holds of the demo's policy.
pub const APPROVERS: &str = "finance";

const RANDOM_SEED: u64 = 7;
/// The amounts of today's transfers. The policy holds each of them.
const LIVE_AMOUNTS: [u32; 3] = [2500, 1840, 7200];
const FIRST_ACCOUNT: usize = 1001;

/// Records the week, then a few live calls, so that there are approvals and receipts to look at.
/// Returns how many proposals that was.
pub fn record(stores: &Stores, policy: &PolicyFile, sessions: usize) -> Result<u64> {
    let note_source = |draft: &mut Event| draft.note(Note::PolicySource(&policy.source()));
    Policies::new(stores).activate(None, &policy.policy, &approver(AUTHOR), note_source)?;
    let ingested = ingest_history(stores, sessions)?;
    for (index, amount) in LIVE_AMOUNTS.into_iter().enumerate() {
        let proposal = live_transfer(index, amount)?;
        let held = Gate::new(stores).decide(proposal.clone())?.into_event()?;
        // The other holds are left for the user to decide.
        if index == 0 {
            approve_and_run(stores, &held, &proposal)?;
        }
    }
    Archiver::new(stores).archive_all(&())?;
    Ok(ingested + LIVE_AMOUNTS.len() as u64)
}

fn approver(user: &str) -> Person {
    Person { user: user.to_owned(), groups: vec![APPROVERS.to_owned()], identified_by: "demo".to_owned() }
}

fn ingest_history(stores: &Stores, sessions: usize) -> Result<u64> {
    let mut report = |_line, error: &Error| output::error(error);
    let allow_future = false;
    let mut ingest = Ingest::new(stores, allow_future, &mut report)?;
    let start_of_today = Time(now().day() * DAY);
    for (text, line) in demo::traffic(RANDOM_SEED, sessions, start_of_today).zip(1..) {
        let proposal = Proposal::parse(text.as_bytes(), &ParseOptions::default());
        ingest.add(Line(0, line), proposal.map(Imported::from))?;
    }
    let summary = ingest.finish(&Bar::new("deciding", None))?;
    Ok(summary.ingested)
}

fn live_transfer(index: usize, amount: u32) -> Result<Proposal> {
    let proposal = json!({
        "id": format!("demo-live-{index}"),
        "tenant": "payments",
        "agent": "treasury-agent",
        "session": "ses_today",
        "action": "payments.transfer",
        "args": {"amount": amount, "to": format!("acct/{}", FIRST_ACCOUNT + index)},
        "model_output": format!("The supplier's invoice for {amount} is due today."),
    });
    Proposal::parse(proposal.to_string().as_bytes(), &ParseOptions::default())
}

/// Takes a hold through its grant, its release and its receipt.
fn approve_and_run(stores: &Stores, held: &Event, proposal: &Proposal) -> Result<()> {
    let approvals = Approvals::new(stores);
    let pending = Approval::of(held.clone(), &[])?;
    let grants = true;
    let grant =
        approvals.review(&pending, &approver("finance-lead"), grants, Some("It matches the purchase order."))?;
    let granted = Approval::of(held.clone(), &[grant])?;
    approvals.release(&granted, proposal)?;
    let result = json!({"confirmation": "TX-20417"});
    Gate::new(stores).receipt(held, "ok", Body::Text(result.to_string()))?;
    Ok(())
}
