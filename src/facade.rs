//! The methods that exist for programs which embed the gate. Each is a short way into a job.

use crate::domain::{
    Error, Result, Tenant,
    approval::{ApprovalStatus, Person},
    event::Event,
    message::Decision,
    policy::Policy,
    proposal::{ParseOptions, Proposal},
};
use crate::encoding::event_json;
use crate::jobs::{
    Settings, Stores,
    decide::{approvals::Approvals, gate::Gate, receipts::Body},
    pipeline::archiver::passing::Runner,
    policies::PolicyFile,
    query::{
        approvals::{self, Approval},
        selection::Selection,
    },
    replay::{Candidate, Replay, Report},
};
use crate::storage::{now, trail::Trail};
use std::{path::PathBuf, sync::Arc};

impl Gate {
    /// Opens a gate that keeps everything in one folder, which the first write makes.
    ///
    /// Several processes may share the folder. `precedent --data FOLDER` works on it too.
    ///
    /// The gate archives the folder on a thread of its own when that is due. Dropping the last clone stops the thread,
    /// so do that before removing the folder.
    pub fn embedded(folder: impl Into<PathBuf>) -> Result<Self> {
        Self::open(Settings { data: folder.into(), ..Settings::default() })
    }

    /// Opens a gate on the log and the archive that the settings name.
    ///
    /// ```no_run
    /// use precedent::{Gate, KafkaAddress, Settings};
    ///
    /// let gate = Gate::open(Settings {
    ///     kafka: Some(KafkaAddress::new("localhost:9092")),
    ///     archive: Some("s3://audit/precedent".to_owned()),
    ///     credentials: std::env::vars().collect(),
    ///     ..Settings::default()
    /// })?;
    /// # Ok::<(), precedent::Error>(())
    /// ```
    pub fn open(settings: Settings) -> Result<Self> {
        Ok(Self::new(&Stores::open_unattended(settings, Runner::Thread(Stores::open))?))
    }

    /// Makes `policy` the default, which every tenant with no policy of its own follows. Gives the event that
    /// records the change. Until a policy is applied, everything is blocked.
    pub fn apply(&self, policy: &Arc<Policy>, by: &Person) -> Result<Event> {
        self.policies().activate(None, policy, by, |_| {})
    }

    /// Gives one tenant a policy of its own.
    pub fn apply_to(&self, tenant: &Tenant, policy: &Arc<Policy>, by: &Person) -> Result<Event> {
        self.policies().activate(Some(tenant), policy, by, |_| {})
    }

    /// Decides a proposal. The decision is durable by the time that it is returned.
    ///
    /// After an error the action must not run. A proposal that has an `id` can safely be checked again: within ten
    /// minutes it gets its first decision, and no limit counts it twice.
    pub fn check(&self, proposal: &Proposal) -> Result<Decision> {
        let answer = self.decide(proposal.clone())?;
        answer.decision.ok_or_else(|| Error::failed("the chainer answered with no decision"))
    }

    /// Records that an action ran, with a short status such as `ok`, and what the tool gave back.
    ///
    /// ```
    /// # use precedent::{Gate, Person, Policy, Proposal};
    /// # let folder = tempfile::tempdir()?;
    /// # let gate = Gate::embedded(folder.path())?;
    /// # gate.apply(&Policy::from_yaml("{version: 1, default: allow}")?, &Person::named("platform-team"))?;
    /// let proposal = Proposal::from_json(r#"{"agent": "mailer", "action": "mail.send"}"#)?;
    /// let decision = gate.check(&proposal)?;
    /// assert!(decision.goes_ahead());
    ///
    /// let receipt = gate.record_receipt(&proposal, &decision, "ok", Some(r#"{"sent": 1}"#))?;
    /// assert_eq!(receipt.r#ref, Some(decision.event_id));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn record_receipt(
        &self,
        proposal: &Proposal,
        decision: &Decision,
        status: &str,
        output: Option<&str>,
    ) -> Result<Event> {
        let tenant = proposal.tenant();
        let recorded = self.trail_of(tenant)?.event(tenant, decision.seq)?;
        if recorded.id != decision.event_id {
            let cause = format!("{} is not a decision of the tenant {tenant}", decision.event_id);
            return Err(Error::input(cause).with_hint("give the proposal that this decision answered"));
        }
        let body = match output {
            Some(text) => Body::Text(text.to_owned()),
            None => Body::None,
        };
        self.receipt(&recorded, status, body)
    }
}

impl Policy {
    /// Compiles a policy from YAML or JSON. An error gives the line and the column. The text may not use `include`.
    ///
    /// ```
    /// let error = precedent::Policy::from_yaml("version: 1\ndefault: alow").err().unwrap();
    /// assert!(error.to_string().starts_with("policy:2:10: "));
    /// ```
    pub fn from_yaml(text: &str) -> Result<Arc<Self>> {
        Ok(PolicyFile::parse("policy", text)?.policy)
    }

    /// Compiles a policy from a file, with the files that it includes.
    pub fn from_file(path: impl Into<PathBuf>) -> Result<Arc<Self>> {
        Ok(PolicyFile::load(&path.into())?.policy)
    }
}

impl Proposal {
    /// Reads a proposal from JSON. `agent` and `action` are required, and numbers keep their digits.
    ///
    /// If the action runs a tool whose name you do not control, add `"tool_call": true`. Without it, the action
    /// `escalate` is a request for a person's attention, which no rule stops.
    pub fn from_json(text: &str) -> Result<Self> {
        Self::parse(text.as_bytes(), &ParseOptions::default())
    }

    /// The tenant that the proposal names, or `default`.
    pub fn tenant(&self) -> &Tenant {
        &self.0.tenant
    }
}

impl Person {
    /// A person in no group, whose name the calling program vouches for.
    pub fn named(user: &str) -> Self {
        Self { user: user.to_owned(), groups: Vec::new(), identified_by: "library".to_owned() }
    }

    /// The same person, as a member of one more group.
    pub fn in_group(mut self, group: &str) -> Self {
        self.groups.push(group.to_owned());
        self
    }
}

impl Approvals {
    /// The held actions that wait for a person or for their release, oldest first.
    ///
    /// ```
    /// use precedent::{ApprovalStatus, Approvals, Gate, Outcome, Person, Policy, Proposal};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// let gate = Gate::embedded(folder.path())?;
    /// gate.apply(&Policy::from_yaml("{version: 1, default: require_approval}")?, &Person::named("platform-team"))?;
    /// let proposal = Proposal::from_json(r#"{"agent": "billing", "action": "payment.refund"}"#)?;
    /// let decision = gate.check(&proposal)?;
    /// assert_eq!(decision.outcome, Outcome::RequireApproval);
    ///
    /// let approvals = Approvals::of(&gate);
    /// let held = approvals.waiting()?.remove(0);
    /// approvals.review(&held, &Person::named("finance-lead"), true, None)?;
    ///
    /// // The action may run once `release` succeeds, which it does only once.
    /// let held = approvals.find(&decision.event_id)?;
    /// assert_eq!(held.status(), ApprovalStatus::Approved);
    /// approvals.release(&held, &proposal)?;
    /// assert!(approvals.release(&held, &proposal).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn waiting(&self) -> Result<Vec<Approval>> {
        approvals::list(&self.gate.trail()?, &Selection::default(), false)
    }
}

impl Approval {
    /// Where it stands, by the votes that were recorded when it was read.
    pub fn status(&self) -> ApprovalStatus {
        self.hold.status(now())
    }
}

impl Event {
    /// The event as one line of JSON, as `precedent audit export` writes it.
    pub fn to_json(&self) -> String {
        event_json::line(self)
    }
}

impl<'a> Replay<'a> {
    /// A replay of the selected events. `Selection::default()` selects them all.
    pub fn new(trail: &'a Trail, selection: &'a Selection) -> Self {
        Self { trail, selection, every_line: false, progress: &() }
    }

    /// Decides the recorded proposals again under `candidate`, and compares with the record. It writes nothing.
    ///
    /// ```
    /// use precedent::{Gate, Person, Policy, Proposal, Replay, Selection};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// let gate = Gate::embedded(folder.path())?;
    /// gate.apply(&Policy::from_yaml("{version: 1, default: allow}")?, &Person::named("platform-team"))?;
    /// gate.check(&Proposal::from_json(r#"{"agent": "mailer", "action": "mail.send"}"#)?)?;
    ///
    /// let candidate = Policy::from_yaml("{version: 1, default: block}")?;
    /// let report = Replay::new(&gate.trail()?, &Selection::default()).under(&candidate)?;
    /// assert_eq!(report.tightened, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn under(&self, candidate: &Arc<Policy>) -> Result<Report> {
        let mut reports = self.run(&[Candidate::Policy(candidate.clone())], None)?;
        Ok(reports.remove(0))
    }
}
