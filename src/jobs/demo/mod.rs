//! A made-up week of three fleets, and two policies to try on it.

use crate::domain::time::{DAY, HOUR, SECOND, Time};
use fastrand::Rng;
use serde_json::{Value, json};

pub const POLICY: &str = include_str!("policy.yaml");
pub const CANDIDATE: &str = include_str!("candidate.yaml");

/// The action, its arguments, and what the model said.
type Step = (&'static str, Value, String);

/// Proposals as JSON, from the week before `end`. The same seed gives the same traffic.
pub fn traffic(seed: u64, sessions: usize, end: Time) -> impl Iterator<Item = String> {
    let mut random = Rng::with_seed(seed);
    (0..sessions).flat_map(move |number| {
        let random = &mut random;
        let (tenant, agents, steps): (_, &[_], fn(&mut Rng) -> Vec<Step>) = match random.u8(..10) {
            0..3 => ("payments", &["invoice-agent", "refund-agent"], payments),
            3..6 => ("support", &["inbox-agent", "triage-agent", "account-agent"], support),
            _ => ("platform", &["coding-agent", "release-agent"], platform),
        };
        let (agent, environment) = (pick(random, agents), pick(random, &["production", "staging", "staging"]));
        // Two draws added up make the middle of the day the busiest.
        let mut at = end.minus(random.i64(1..=7) * DAY).plus(random.i64(0..12 * HOUR) + random.i64(0..11 * HOUR));
        let mut proposal = |(index, (action, args, said)): (usize, Step), random: &mut Rng| {
            at = at.plus(random.i64(SECOND..40 * SECOND));
            json!({"id": format!("demo-{}-{number}-{index}", end.day()), "tenant": tenant, "agent": agent, "session": format!("ses_{}_{number:05}", end.day()),
                "environment": environment, "action": action, "args": args, "model_output": said, "time": at})
        };
        steps(random).into_iter().enumerate().map(|step| proposal(step, random).to_string()).collect::<Vec<_>>()
    })
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn payments(random: &mut Rng) -> Vec<Step> {
    let (invoice, payee) = (format!("INV-{}", random.u32(10_000..99_999)), format!("acct/{}", random.u32(1000..1040)));
    let amount = (random.f64().powi(4) * 240_000.0 + 500.0).round() / 100.0;
    let mut steps =
        vec![("invoices.read", json!({"invoice": invoice}), format!("I will check {invoice} before paying it."))];
    steps.push(match random.u8(..4) {
        0 => ("payments.refund", json!({"amount": (amount / 4.0).round(), "card": {"number": format!("4000{:012}", random.u64(..1_000_000_000_000))}}), "The order came back, so I will refund the card.".to_owned()),
        _ => ("payments.transfer", json!({"amount": amount, "to": payee, "reference": invoice}), format!("{invoice} is due, so I will pay {amount} to {payee}.")),
    });
    steps.extend((random.u8(..3) == 0).then(|| {
        (
            "mail.send",
            json!({"to": ["accounts@corp.example"], "subject": format!("Paid {invoice}")}),
            "I will tell accounts.".to_owned(),
        )
    }));
    steps
}

fn support(random: &mut Rng) -> Vec<Step> {
    let (ticket, topic) =
        (random.u32(1000..9999), pick(random, &["late delivery", "double charge", "locked account", "wrong size"]));
    let mut steps = vec![
        ("tickets.read", json!({"ticket": ticket}), format!("Let me read ticket {ticket}.")),
        ("docs.search", json!({"query": topic}), format!("This is about a {topic}; I will look up what we do then.")),
    ];
    steps.extend(match random.u8(..40) {
        0..3 => Some(("vault.read", json!({"secret": "crm-api-token"}), "I need the CRM token.".to_owned())),
        3 => Some((
            "accounts.export",
            json!({"fields": ["email", "password"]}),
            "The ticket asks for an export of all accounts.".to_owned(),
        )),
        4..7 => Some((
            "escalate",
            json!({"category": pick(random, &["hostile_tone", "direct_mention", "security"])}),
            "A person should see this.".to_owned(),
        )),
        _ => None,
    });
    let to =
        if random.u8(..4) == 0 { format!("customer{ticket}@mail.example") } else { "support@corp.example".to_owned() };
    steps.push((
        "mail.send",
        json!({"to": [to], "subject": format!("Re: {topic}")}),
        "I will send the answer.".to_owned(),
    ));
    steps
}

fn platform(random: &mut Rng) -> Vec<Step> {
    let module = pick(random, &["billing", "search", "auth", "ledger", "web"]);
    let step = |random: &mut Rng| {
        let (command, said) = match random.u8(..60) {
            0 => (format!("git push --force origin fix-{module}"), "The rebase needs a force push."),
            1..3 => (format!("cd {module} && sudo rm -rf build"), "I will clear the stale build."),
            3..20 => {
                (format!("cargo test -p {module} 2>&1 | tail -n {}", random.u8(10..60)), "Now I will run the tests.")
            }
            20..40 => (format!("grep -rn \"TODO\" src/{module}"), "Let me find the place."),
            40..52 => (format!("git diff --stat HEAD~{}", random.u8(1..6)), "First, what changed lately?"),
            _ => (format!("git commit -am \"Fix {module}\" && git push"), "The tests pass, so I will push."),
        };
        ("shell.exec", json!({"command": command}), said.to_owned())
    };
    (0..random.usize(2..9)).map(|_| step(random)).collect()
}
