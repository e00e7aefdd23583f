//! A made-up week of three tenants' traffic, and two policies to try on it.
//!
//! The traffic depends on the order in which random numbers are drawn, so reordering any two draws changes the demo.

use crate::domain::time::{DAY, HOUR, SECOND, Time};
use fastrand::Rng;
use serde_json::{Value, json};

/// The policy that the week is recorded under.
pub const POLICY: &str = include_str!("policy.yaml");
/// A change to that policy, to replay.
pub const CANDIDATE: &str = include_str!("candidate.yaml");

/// A tenant, its agents, and what they do in a session.
struct Team {
    tenant: &'static str,
    agents: &'static [&'static str],
    session: fn(&mut Rng) -> Vec<Call>,
}

const PAYMENTS: Team =
    Team { tenant: "payments", agents: &["invoice-agent", "refund-agent"], session: payments_session };
const SUPPORT: Team =
    Team { tenant: "support", agents: &["inbox-agent", "triage-agent", "account-agent"], session: support_session };
const PLATFORM: Team =
    Team { tenant: "platform", agents: &["coding-agent", "release-agent"], session: platform_session };

/// One tool call of a session.
struct Call {
    action: &'static str,
    args: Value,
    model_output: String,
}

impl Call {
    fn new(action: &'static str, args: Value, model_output: impl Into<String>) -> Self {
        Self { action, args, model_output: model_output.into() }
    }
}

/// Proposals as JSON, from the week before `end`. The same seed gives the same traffic.
pub fn traffic(seed: u64, sessions: usize, end: Time) -> impl Iterator<Item = String> {
    let mut random = Rng::with_seed(seed);
    (0..sessions).flat_map(move |number| session_proposals(&mut random, number, end))
}

fn session_proposals(random: &mut Rng, number: usize, end: Time) -> Vec<String> {
    let team = match random.u8(..10) {
        0..3 => PAYMENTS,
        3..6 => SUPPORT,
        _ => PLATFORM,
    };
    let agent = pick(random, team.agents);
    let environment = pick(random, &["production", "staging", "staging"]);
    let days_ago = random.i64(1..=7);
    // The sum of two draws makes the middle of the day the busiest.
    let time_of_day = random.i64(0..12 * HOUR) + random.i64(0..11 * HOUR);
    let mut at = end.minus(days_ago * DAY).plus(time_of_day);

    let day = end.day();
    let calls = (team.session)(random);
    let mut proposals = Vec::new();
    for (index, call) in calls.into_iter().enumerate() {
        at = at.plus(random.i64(SECOND..40 * SECOND));
        let proposal = json!({
            "id": format!("demo-{day}-{number}-{index}"),
            "tenant": team.tenant,
            "agent": agent,
            "session": format!("ses_{day}_{number:05}"),
            "environment": environment,
            "action": call.action,
            "args": call.args,
            "model_output": call.model_output,
            "time": at,
        });
        proposals.push(proposal.to_string());
    }
    proposals
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn one_in(random: &mut Rng, cases: u8) -> bool {
    random.u8(..cases) == 0
}

/// Reads an invoice, pays or refunds it, and sometimes tells the accounts team.
fn payments_session(random: &mut Rng) -> Vec<Call> {
    let invoice = format!("INV-{}", random.u32(10_000..99_999));
    let payee = format!("acct/{}", random.u32(1000..1040));
    // The fourth power makes most amounts small and a few large.
    let cents = (random.f64().powi(4) * 240_000.0 + 500.0).round();
    let amount = cents / 100.0;

    let mut calls = Vec::new();
    let said = format!("I will check {invoice} before paying it.");
    calls.push(Call::new("invoices.read", json!({"invoice": invoice}), said));
    if one_in(random, 4) {
        let card_number = format!("4000{:012}", random.u64(..1_000_000_000_000));
        let args = json!({"amount": (amount / 4.0).round(), "card": {"number": card_number}});
        calls.push(Call::new("payments.refund", args, "The order came back, so I will refund the card."));
    } else {
        let args = json!({"amount": amount, "to": payee, "reference": invoice});
        let said = format!("{invoice} is due, so I will pay {amount} to {payee}.");
        calls.push(Call::new("payments.transfer", args, said));
    }
    if one_in(random, 3) {
        let args = json!({"to": ["accounts@corp.example"], "subject": format!("Paid {invoice}")});
        calls.push(Call::new("mail.send", args, "I will tell accounts."));
    }
    calls
}

/// Reads a ticket, looks up its topic, sometimes does something unusual, and answers by mail.
fn support_session(random: &mut Rng) -> Vec<Call> {
    let ticket = random.u32(1000..9999);
    let topic = pick(random, &["late delivery", "double charge", "locked account", "wrong size"]);

    let mut calls = Vec::new();
    calls.push(Call::new("tickets.read", json!({"ticket": ticket}), format!("Let me read ticket {ticket}.")));
    let said = format!("This is about a {topic}; I will look up what we do then.");
    calls.push(Call::new("docs.search", json!({"query": topic}), said));
    if let Some(call) = unusual_support_call(random) {
        calls.push(call);
    }
    let to =
        if one_in(random, 4) { format!("customer{ticket}@mail.example") } else { "support@corp.example".to_owned() };
    let args = json!({"to": [to], "subject": format!("Re: {topic}")});
    calls.push(Call::new("mail.send", args, "I will send the answer."));
    calls
}

fn unusual_support_call(random: &mut Rng) -> Option<Call> {
    match random.u8(..40) {
        0..3 => Some(Call::new("vault.read", json!({"secret": "crm-api-token"}), "I need the CRM token.")),
        3 => {
            let args = json!({"fields": ["email", "password"]});
            Some(Call::new("accounts.export", args, "The ticket asks for an export of all accounts."))
        }
        4..7 => {
            let category = pick(random, &["hostile_tone", "direct_mention", "security"]);
            Some(Call::new("escalate", json!({"category": category}), "A person should see this."))
        }
        _ => None,
    }
}

/// Runs a few shell commands on one module of a code base.
fn platform_session(random: &mut Rng) -> Vec<Call> {
    let module = pick(random, &["billing", "search", "auth", "ledger", "web"]);
    let commands = random.usize(2..9);
    (0..commands).map(|_| shell_call(random, module)).collect()
}

fn shell_call(random: &mut Rng, module: &str) -> Call {
    let run = |command: String, said: &str| Call::new("shell.exec", json!({"command": command}), said);
    match random.u8(..60) {
        0 => run(format!("git push --force origin fix-{module}"), "The rebase needs a force push."),
        1..3 => run(format!("cd {module} && sudo rm -rf build"), "I will clear the stale build."),
        3..20 => {
            let lines = random.u8(10..60);
            run(format!("cargo test -p {module} 2>&1 | tail -n {lines}"), "Now I will run the tests.")
        }
        20..40 => run(format!("grep -rn \"TODO\" src/{module}"), "Let me find the place."),
        40..52 => {
            let commits = random.u8(1..6);
            run(format!("git diff --stat HEAD~{commits}"), "First, what changed lately?")
        }
        _ => run(format!("git commit -am \"Fix {module}\" && git push"), "The tests pass, so I will push."),
    }
}
