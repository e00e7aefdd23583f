//! Takes one tool call through the gate: the decision, the wait for approval, the release and the receipt.

use super::{
    local::{LocalTransport, OpenStores},
    rest::RestTransport,
    transport::{ApprovalState, Poll, Transport},
};
use crate::domain::{
    Context, Error, Result, Tenant, approval::ApprovalStatus, decision::Outcome, json::Json, text::clip,
};
use crate::jobs::{Settings, Stores, decide::status::GateStatus, ops::tokens::Token};
use crate::server::raw_json::{Members, to_json};
use crate::storage::{keys, pool::Pool};
use serde::Serialize;
use std::{
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

/// How much of a decision's rule and reason is passed on to the agent.
const WHY_LENGTH_MAX: usize = 1000;
/// The pause between two looks at a pending approval.
const POLL_PAUSE: Duration = Duration::from_millis(200);
/// The most calls on the gate at once, with those that were given up at their deadline and have not ended. One more
/// fails. It leaves room for all that the proxy lets in.
const CALL_THREADS_MAX: usize = 384;

#[derive(Clone)]
pub struct Client {
    transport: Arc<dyn Transport>,
    tenant: Option<Tenant>,
    /// The longest that any one call on the gate may take.
    deadline: Duration,
    calls: Pool,
}

/// Whether a tool call may run.
pub enum Clearance {
    Go {
        /// The id of the decision, for the receipt.
        decision: String,
        warning: Option<String>,
    },
    Stop {
        why: String,
        /// Whether a failure stopped the call, rather than a rule or a person.
        is_failure: bool,
    },
}

impl Clearance {
    fn stop(why: String) -> Self {
        Self::Stop { why, is_failure: false }
    }

    pub(crate) fn failure(error: &Error) -> Self {
        Self::Stop { why: format!("precedent could not clear this call, so it is blocked: {error}"), is_failure: true }
    }
}

/// What the client needs of a decision's event.
struct DecisionSummary {
    id: Arc<str>,
    outcome: Outcome,
    /// The rule and the reason.
    why: String,
}

impl DecisionSummary {
    fn of(event: Json) -> Option<Self> {
        let id = event.text_at("id")?;
        let outcome = Outcome::named(&event.text_at("outcome")?)?;
        let parts: Vec<_> = ["rule", "reason"].into_iter().filter_map(|name| event.text_at(name)).collect();
        let why = clip(&parts.join(": "), WHY_LENGTH_MAX);
        Some(Self { id: id.into(), outcome, why })
    }
}

/// How the wait for an approval ended.
enum WaitOutcome {
    Approved,
    /// The time ran out, or the agent no longer wants the call.
    GaveUp,
    Closed(ApprovalState),
}

impl Client {
    pub fn local(settings: Settings, tenant: Option<Tenant>, deadline: Duration) -> Self {
        Self::local_with(Stores::open, settings, tenant, deadline)
    }

    /// As `local`, with stores that `open` opens at the first call.
    pub(crate) fn local_with(open: OpenStores, settings: Settings, tenant: Option<Tenant>, deadline: Duration) -> Self {
        let transport = LocalTransport::new(settings, open, tenant.clone());
        Self::on(transport, tenant, deadline)
    }

    pub fn remote(url: &str, token: &str, tenant: Option<Tenant>, deadline: Duration) -> Result<Self> {
        let url = url.parse().or_input("--url is no URL")?;
        let transport =
            RestTransport { url, token: token.to_owned(), tenant: tenant.clone(), deadline, http: Arc::default() };
        Ok(Self::on(transport, tenant, deadline))
    }

    fn on(transport: impl Transport + 'static, tenant: Option<Tenant>, deadline: Duration) -> Self {
        Self { transport: Arc::new(transport), tenant, deadline, calls: Pool::new("gate-call", CALL_THREADS_MAX) }
    }

    /// Decides the proposal that has these fields. If it is held, this waits for a person as long as `wait` and
    /// `is_wanted` allow, and then releases it.
    pub fn ask(&self, fields: &[(&str, Option<Json>)], wait: Duration, is_wanted: impl Fn() -> bool) -> Clearance {
        let shared_key = |_: &str| None;
        self.try_ask(fields, wait, is_wanted, shared_key).unwrap_or_else(|error| Clearance::failure(&error))
    }

    /// Records a prompt or another message, which is given as JSON.
    pub(crate) fn send(&self, message: String) -> Result<()> {
        self.call(move |transport| transport.send(&message))
    }

    pub(crate) fn status(&self) -> Result<GateStatus> {
        self.call(|transport| transport.status())
    }

    /// A client that asks in the name of the bearer of `secret`, and their token. It is `None` if the secret is not valid.
    pub(crate) fn sign_in(&self, secret: &str) -> Result<Option<(Self, Token)>> {
        let secret = secret.to_owned();
        let Some((transport, token)) = self.call(move |transport| transport.sign_in(&secret))? else { return Ok(None) };
        let tenant = token.tenant.clone().or_else(|| self.tenant.clone());
        Ok(Some((Self { transport, tenant, ..self.clone() }, token)))
    }

    /// Records what a tool returned. `decision` is an event id or a request id.
    pub fn receipt(&self, decision: &str, status: &'static str, result: Json) -> Result<()> {
        let decision = decision.to_owned();
        let result = result.0.to_owned();
        self.call(move |transport| transport.receipt(&decision, status, result))
    }

    /// As `ask`, with a failure as an error.
    ///
    /// One call may be put to the gate by several processes. `shared_key` then gives each of them the same idempotency
    /// key for the decision, so that one release clears the call for all.
    pub(crate) fn try_ask(
        &self,
        fields: &[(&str, Option<Json>)],
        wait: Duration,
        is_wanted: impl Fn() -> bool,
        shared_key: impl Fn(&str) -> Option<String>,
    ) -> Result<Clearance> {
        let proposal: Arc<str> = proposal_json(fields, self.tenant.as_ref())?.into();
        let sent = proposal.clone();
        let verdict = self.call(move |transport| transport.decide(&sent))?;
        let Some(DecisionSummary { id, outcome, why }) = DecisionSummary::of(Json(&verdict.event)) else {
            return Err(Error::failed("its answer holds no decision"));
        };
        if verdict.goes_ahead {
            let warning = (outcome == Outcome::Warn).then(|| format!("precedent warns of this call ({why})"));
            return Ok(Clearance::Go { decision: id.to_string(), warning });
        }
        if outcome != Outcome::RequireApproval {
            return Ok(Clearance::stop(format!("precedent blocked this call ({why}). Its record is {id}.")));
        }
        let waited = self.wait_for_approval(&id, wait, is_wanted)?;
        if let WaitOutcome::Closed(ApprovalState { status: ApprovalStatus::Released, .. }) = waited
            && let Some(key) = shared_key(&id)
            && self.release(&id, &proposal, key).is_ok()
        {
            return Ok(Clearance::Go { decision: id.to_string(), warning: None });
        }
        match waited {
            WaitOutcome::Approved => {
                let key = match shared_key(&id) {
                    Some(key) => key,
                    None => keys::random()?.to_string(),
                };
                self.release(&id, &proposal, key)?;
                Ok(Clearance::Go { decision: id.to_string(), warning: None })
            }
            WaitOutcome::GaveUp => Ok(Clearance::stop(format!(
                "precedent held this call ({why}), and no approval came in time. Its record is {id}. To have it \
                 approved, make the call again while a person watches `precedent approvals list`."
            ))),
            WaitOutcome::Closed(ApprovalState { status, denial }) => {
                let denial = denial.map(|denial| format!(" {denial}")).unwrap_or_default();
                Ok(Clearance::stop(format!(
                    "precedent held this call ({why}), and its approval {id} is {status}.{denial}"
                )))
            }
        }
    }

    fn wait_for_approval(&self, id: &Arc<str>, wait: Duration, is_wanted: impl Fn() -> bool) -> Result<WaitOutcome> {
        let end = Instant::now() + wait;
        loop {
            let poll = if Instant::now() < end { Poll::Long } else { Poll::Immediate };
            let state = self.approval_status(id, poll)?;
            match state.status {
                ApprovalStatus::Approved if is_wanted() => return Ok(WaitOutcome::Approved),
                ApprovalStatus::Pending if Instant::now() < end && is_wanted() => continue,
                ApprovalStatus::Pending | ApprovalStatus::Approved => return Ok(WaitOutcome::GaveUp),
                _ => return Ok(WaitOutcome::Closed(state)),
            }
        }
    }

    fn approval_status(&self, id: &Arc<str>, poll: Poll) -> Result<ApprovalState> {
        let id = id.clone();
        let state = self.call(move |transport| transport.approval_status(&id, poll))?;
        if poll == Poll::Long && state.status == ApprovalStatus::Pending {
            thread::sleep(POLL_PAUSE);
        }
        Ok(state)
    }

    /// Tries twice, since a release may be recorded though its answer is lost. The idempotency key makes that safe.
    fn release(&self, id: &Arc<str>, proposal: &Arc<str>, key: String) -> Result<()> {
        let id = id.clone();
        let proposal = proposal.clone();
        let release = move |transport: &dyn Transport| transport.release(&id, &proposal, &key);
        if self.call(release.clone()).is_ok() {
            return Ok(());
        }
        self.call(release)
    }

    /// Makes a call on another thread and waits until the deadline, so a gate that hangs cannot hang its agent.
    fn call<T: Send + 'static>(&self, work: impl FnOnce(&dyn Transport) -> Result<T> + Send + 'static) -> Result<T> {
        let (sender, receiver) = mpsc::channel();
        let transport = self.transport.clone();
        self.calls.try_run(move || {
            let result = work(&*transport);
            // The caller then holds the last reference, and closes the stores before the process can end.
            drop(transport);
            // The caller may have stopped waiting.
            let _ = sender.send(result);
        })?;
        match receiver.recv_timeout(self.deadline) {
            Ok(result) => result,
            Err(_) => Err(Error::failed(format!("no answer came within {:?}", self.deadline))),
        }
    }
}

#[derive(Serialize)]
struct ProposalBody<'a> {
    #[serde(flatten)]
    fields: Members<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
}

/// The fields that have a value, and then the tenant, as one object.
fn proposal_json(fields: &[(&str, Option<Json>)], tenant: Option<&Tenant>) -> Result<String> {
    let mut given = Members::default();
    for &(name, value) in fields {
        if let Some(value) = value {
            given.push(name, value);
        }
    }
    to_json(&ProposalBody { fields: given, tenant: tenant.map(Tenant::as_str) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::client::transport::Verdict;
    use std::sync::RwLock;

    /// A gate that answers nothing while the lock is held for writing.
    struct Hanging(Arc<RwLock<()>>);

    impl Hanging {
        fn hang<T>(&self) -> Result<T> {
            drop(self.0.read());
            Err(Error::failed("too late"))
        }
    }

    impl Transport for Hanging {
        fn decide(&self, _: &str) -> Result<Verdict> {
            self.hang()
        }

        fn approval_status(&self, _: &str, _: Poll) -> Result<ApprovalState> {
            self.hang()
        }

        fn release(&self, _: &str, _: &str, _: &str) -> Result<()> {
            self.hang()
        }

        fn receipt(&self, _: &str, _: &str, _: String) -> Result<()> {
            self.hang()
        }

        fn send(&self, _: &str) -> Result<()> {
            self.hang()
        }

        fn status(&self) -> Result<GateStatus> {
            self.hang()
        }

        fn sign_in(&self, _: &str) -> Result<Option<(Arc<dyn Transport>, Token)>> {
            self.hang()
        }
    }

    #[test]
    fn abandoned_calls_are_bounded_and_the_next_is_stopped() {
        let gate = Arc::new(RwLock::new(()));
        let hold = gate.write().unwrap();
        let client = Client::on(Hanging(gate.clone()), None, Duration::ZERO);
        let why_stopped = || match client.ask(&[], Duration::ZERO, || true) {
            Clearance::Stop { why, is_failure: true } => why,
            _ => panic!("the call is not stopped as a failure"),
        };
        for _ in 0..CALL_THREADS_MAX {
            assert!(why_stopped().contains("no answer came"));
        }
        assert!(why_stopped().contains("too many calls"));
        drop(hold);
        client.calls.wait_until_idle();
        assert!(!why_stopped().contains("too many calls"));
    }
}
