use crate::cli::{
    Exit,
    args::Global,
    output::{self, Bar, Style, paint},
    views,
};
use crate::domain::{
    Context, Error, Result,
    approval::Person,
    proposal::{ParseOptions, Proposal},
    text::{counted, grouped},
    time::{DAY, Time},
    view::Note,
};
use crate::jobs::{
    Stores,
    decide::{approvals::Approvals, gate::Gate, receipts::Body},
    demo,
    integrity::verify::{self, Anchors},
    pipeline::archiver::Archiver,
    policies::{Policies, PolicyFile},
    query::{approvals::Approval, selection::Selection},
    replay::{Baseline, Candidate, Replay},
    transfer::{
        import::Imported,
        ingest::{Ingest, Line},
    },
};
use crate::storage::{files, log::kafka::TopicPlan, now};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// How many sessions to make up
    #[arg(long, default_value_t = 4000)]
    sessions: usize,
    /// Then open the console on it
    #[arg(long)]
    serve: bool,
    #[command(flatten, next_help_heading = "With --serve")]
    server: super::serve::Args,
}

/// It marks a trail as the demo's, so that the demo never adds to real records.
const AUTHOR: &str = "precedent demo";

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    if let Some(address) = global.address() {
        address.create_topics(&TopicPlan { partitions: 6, replicas: None, tenants: Vec::new() })?;
    }
    let stores = global.stores()?;
    let step =
        |text: String| if global.json { Ok(()) } else { output::print_line(text).and_then(|()| output::flush()) };
    let (policy, candidate) =
        (PolicyFile::parse("policy.yaml", demo::POLICY)?, PolicyFile::parse("candidate.yaml", demo::CANDIDATE)?);
    let trail = stores.trail()?;
    match crate::jobs::policies::history(&trail, &crate::domain::Tenant::defaults())?.first() {
        Some(first) if first.actor.as_deref() == Some(AUTHOR) => {
            step("1. The demo's week is recorded here already.".to_owned())?
        }
        _ if trail.tenants()?.is_empty() => step(format!(
            "1. Made up a week of agent traffic, and put {} through the gate.",
            counted(record(&stores, &policy, args.sessions)?, "proposal")
        ))?,
        _ => {
            let fix = if global.address().is_some() {
                "another --topic-prefix and --archive"
            } else {
                "--data with a new folder"
            };
            return Err(Error::input(format!("there are records here that the demo must not add to; give {fix}")));
        }
    }
    drop(trail);
    let (trail, folder) = (stores.trail()?, global.data.join("demo"));
    let verification = verify::trail(&trail, None, &Anchors::default(), &Bar::for_trail("verifying", &trail))?;
    step(format!(
        "2. Archived it as Parquet in {}.\n3. {}",
        stores.archive.store.url,
        views::verification(&verification).lines().next().unwrap_or_default()
    ))?;
    let replay = Replay { trail: &trail, selection: &Selection::default(), every_line: false, progress: &() };
    let reports =
        replay.assess(&[Candidate::Recorded, Candidate::Policy(candidate.policy.clone())], &Baseline::RECORD, None)?;
    step(format!(
        "4. Replayed it under its own policy: {} of {} changed.",
        grouped(reports[0].changed_count),
        counted(reports[0].total, "decision")
    ))?;
    files::make_folder(&folder).or_failed(folder.display())?;
    for (name, text) in [("policy.yaml", demo::POLICY), ("candidate.yaml", demo::CANDIDATE)]
        .into_iter()
        .filter(|(name, _)| !folder.join(name).exists())
    {
        output::write_text(Some(&folder.join(name)), text)?;
    }
    let (file, example) = (
        folder.join("candidate.yaml").display().to_string(),
        reports[1].groups.first().and_then(|group| group.examples.first()),
    );
    let here = global.address().is_none() && global.data.as_os_str() == ".precedent";
    let command = if here { "precedent".to_owned() } else { format!("precedent --data {}", global.data.display()) };
    let next = [
        example.map_or("audit".to_owned(), |example| {
            format!("explain '{}#{}' --policy {file}", example.tenant, example.seq)
        }),
        format!("replay --policy {file} --out report.html"),
        format!("replay --policy {file} --sweep large-transfer.gt=500,1000,2000"),
        "audit --outcome block".to_owned(),
        "approvals list".to_owned(),
    ]
    .map(|rest| format!("{command} {rest}"));
    output::print_result(
        global.json,
        &json!({"verify": verification, "recorded": reports[0], "replay": reports[1], "next": next}),
        || {
            format!(
                "5. Replayed it under a changed policy:\n\n{}\n{}\n  {}",
                views::replay::report(&file, &reports[1]),
                paint("What to try next", Style::Strong),
                next.join("\n  ") + &format!("\n  {command} demo --serve")
            )
        },
    )?;
    if args.serve {
        drop((trail, stores));
        return super::serve::run(global, super::serve::Args { sign_in: true, ..args.server });
    }
    Ok(Exit::passed(verification.intact && reports[0].changed_count == 0))
}

/// Records the week, then a few live calls, so that there are approvals and receipts to look at.
fn record(stores: &Stores, policy: &PolicyFile, sessions: usize) -> Result<u64> {
    let person = |user: &str| Person {
        user: user.to_owned(),
        groups: vec!["finance".to_owned()],
        identified_by: "demo".to_owned(),
    };
    Policies::new(&stores)
        .activate(None, &policy.policy, &person(AUTHOR), |draft| draft.note(Note::PolicySource(&policy.source())))?;
    let mut report = |_, error: &Error| output::print_diagnostic("error", &error.to_string());
    let mut ingest = Ingest::new(stores, false, &mut report)?;
    for (text, line) in demo::traffic(7, sessions, Time(now().day() * DAY)).zip(1..) {
        ingest.add(Line(0, line), Proposal::parse(text.as_bytes(), &ParseOptions::default()).map(Imported::from))?;
    }
    let week = ingest.finish(&Bar::new("deciding", None))?.ingested;
    let amounts = [2500, 1840, 7200];
    for (index, amount) in amounts.into_iter().enumerate() {
        let text = json!({"id": format!("demo-live-{index}"), "tenant": "payments", "agent": "treasury-agent", "session": "ses_today", "action": "payments.transfer",
            "args": {"amount": amount, "to": format!("acct/{}", 1001 + index)}, "model_output": format!("The supplier's invoice for {amount} is due today.")});
        let proposal = Proposal::parse(text.to_string().as_bytes(), &ParseOptions::default())?;
        let held = Gate::new(&stores).decide(proposal.clone())?.into_event()?;
        if index == 0 {
            let grant = Approvals::new(&stores).review(
                &Approval::of(held.clone(), &[])?,
                &person("finance-lead"),
                true,
                Some("It matches the purchase order."),
            )?;
            Approvals::new(&stores).release(&Approval::of(held.clone(), &[grant])?, &proposal)?;
            Gate::new(&stores).receipt(&held, "ok", Body::Text(json!({"confirmation": "TX-20417"}).to_string()))?;
        }
    }
    Archiver::new(&stores).archive_all(&()).map(|_| week + amounts.len() as u64)
}
