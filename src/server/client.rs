//! The gate as an agent's side sees it, in this process or over REST. Whatever goes wrong, the answer is a refusal.

pub use crate::compat::types::server_client::*;

use crate::domain::{
    Context, Error, Result, Tenant,
    approval::ApprovalStatus,
    decision::Outcome,
    json::{self, Json},
    proposal::{ParseOptions, Proposal},
    text::clip,
};
use crate::encoding::event_json;
use crate::jobs::{
    Settings, Stores,
    decide::{approvals::Approvals, gate::Gate, receipts::Body, release::IdempotencyKey},
    query::{approvals::Approval, audit},
};
use crate::storage::{keys, lock, now};
use std::{
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

#[derive(Clone)]
pub struct Client {
    transport: Arc<Transport>,
    tenant: Option<Tenant>,
    /// The longest that any one step may take.
    deadline: Duration,
}

enum Transport {
    Local(Box<Settings>, Mutex<Option<Arc<Stores>>>),
    Remote { url: url::Url, token: String },
}

pub enum Clearance {
    Go {
        decision: String,
        warning: Option<String>,
    },
    /// `is_failure` says that it was no rule that stopped it.
    Stop {
        why: String,
        is_failure: bool,
    },
}

impl Clearance {
    fn stop(why: String) -> Self {
        Self::Stop { why, is_failure: false }
    }
}

impl Client {
    pub fn local(settings: Settings, tenant: Option<Tenant>, deadline: Duration) -> Self {
        Self { transport: Arc::new(Transport::Local(Box::new(settings), Mutex::new(None))), tenant, deadline }
    }

    pub fn remote(url: &str, token: &str, tenant: Option<Tenant>, deadline: Duration) -> Result<Self> {
        Ok(Self {
            transport: Arc::new(Transport::Remote {
                url: url.parse().or_input("--url is no URL")?,
                token: token.to_owned(),
            }),
            tenant,
            deadline,
        })
    }

    /// Runs a step on a thread of its own, since a gate that hangs must not hang its agent.
    fn step<T: Send + 'static>(
        &self,
        local: impl FnOnce(&Stores) -> Result<T> + Send + 'static,
        remote: impl FnOnce(&Http) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ((sender, receiver), client) = (mpsc::channel(), self.clone());
        std::thread::spawn(move || {
            let result = match &*client.transport {
                Transport::Remote { url, token } => remote(&Http {
                    url,
                    token,
                    tenant: client.tenant.as_ref(),
                    deadline: client.deadline,
                    idempotency_key: None,
                }),
                Transport::Local(settings, opened) => {
                    let stores = match &mut *lock(opened) {
                        Some(stores) => Ok(stores.clone()),
                        empty => {
                            Stores::open((**settings).clone()).map(|stores| empty.insert(Arc::new(stores)).clone())
                        }
                    };
                    stores.and_then(|stores| local(&stores))
                }
            };
            drop(client);
            drop(sender.send(result));
        });
        receiver
            .recv_timeout(self.deadline)
            .unwrap_or_else(|_| Err(Error::failed(format!("no answer came within {:?}", self.deadline))))
    }

    /// Decides a proposal. If it is held, waits for a person as long as `wait` and `is_wanted` allow, then releases it.
    pub fn ask(&self, fields: &[(&str, Option<Json>)], wait: Duration, is_wanted: impl Fn() -> bool) -> Clearance {
        let (tenant, mut text) = (self.tenant.as_ref().map(|tenant| json::quoted(tenant.as_str())), String::new());
        let fields = fields.iter().copied().chain([("tenant", tenant.as_deref().map(Json))]);
        json::write_object(&mut text, fields.filter_map(|(name, value)| Some((name, value?))), |value, out| {
            out.push_str(value.0)
        });
        self.rule(text.into(), wait, is_wanted).unwrap_or_else(|error| Clearance::Stop {
            why: format!("precedent could not clear this call, so it is blocked: {error}"),
            is_failure: true,
        })
    }

    fn rule(&self, text: Arc<str>, wait: Duration, is_wanted: impl Fn() -> bool) -> Result<Clearance> {
        let (own, sent) = (text.clone(), text.clone());
        let (goes, event) = self.step(
            move |stores| {
                let answer =
                    Gate::new(&stores).decide(Gate::new(&stores).admit(own.as_bytes(), &ParseOptions::default())?)?;
                Ok((
                    answer.decision.as_ref().is_some_and(|decision| decision.goes_ahead()),
                    event_json::line(&answer.into_event()?),
                ))
            },
            move |http| {
                http.send(&["v1", "decisions"], Some(&sent))
                    .map(|answer| (Json(&answer).get("goes_ahead") == Some(Json("true")), answer))
            },
        )?;
        let event = Json(&event);
        let (id, outcome) = event
            .text_at("id")
            .zip(event.text_at("outcome").and_then(|name| Outcome::named(&name)))
            .ok_or_else(|| Error::failed("its answer holds no decision"))?;
        let why = clip(
            &[event.text_at("rule"), event.text_at("reason")].into_iter().flatten().collect::<Vec<_>>().join(": "),
            1000,
        );
        if goes {
            let warning = (outcome == Outcome::Warn).then(|| format!("precedent warns of this call ({why})"));
            return Ok(Clearance::Go { decision: id.into(), warning });
        } else if outcome != Outcome::RequireApproval {
            return Ok(Clearance::stop(format!("precedent blocked this call ({why}). Its record is {id}.")));
        }
        let (id, end): (Arc<str>, _) = (id.into(), Instant::now() + wait);
        loop {
            match self.status(&id, Instant::now() < end)? {
                ApprovalStatus::Approved if is_wanted() => break,
                ApprovalStatus::Pending if Instant::now() < end && is_wanted() => {}
                ApprovalStatus::Pending | ApprovalStatus::Approved => {
                    return Ok(Clearance::stop(format!(
                        "precedent held this call ({why}), and no approval came in time. Its record is {id}. To have it approved, make the call again while a person watches `precedent approvals list`."
                    )));
                }
                closed => {
                    return Ok(Clearance::stop(format!(
                        "precedent held this call ({why}), and its approval {id} is {closed}."
                    )));
                }
            }
        }
        let key: Arc<str> = keys::random()?.to_string().into();
        // The release may be recorded though its answer is lost. The key makes a second try safe.
        self.release(&id, &text, &key).or_else(|_| self.release(&id, &text, &key))?;
        Ok(Clearance::Go { decision: id.to_string(), warning: None })
    }

    fn release(&self, id: &Arc<str>, proposal: &Arc<str>, key: &Arc<str>) -> Result<()> {
        let local = {
            let (tenant, id, proposal, key) = (self.tenant.clone(), id.clone(), proposal.clone(), key.clone());
            move |stores: &Stores| {
                let trail = stores.trail_of(tenant.as_ref())?;
                let approval = Approval::find(&trail, tenant.as_ref(), &id)?;
                let proposal = Proposal::parse(proposal.as_bytes(), &ParseOptions::default())?;
                Approvals::new(&stores)
                    .release_with_key(&approval, &proposal, Some(&IdempotencyKey::local(&key)?))
                    .map(drop)
            }
        };
        let remote = {
            let (id, proposal, key) = (id.clone(), proposal.clone(), key.clone());
            move |http: &Http| {
                let http = Http { idempotency_key: Some(&key), ..*http };
                http.send(&["v1", "approvals", &id, "release"], Some(&proposal)).map(drop)
            }
        };
        self.step(local, remote)
    }

    /// With `linger`, it takes a moment if the approval is still pending.
    fn status(&self, id: &Arc<str>, linger: bool) -> Result<ApprovalStatus> {
        let (tenant, own, path) = (self.tenant.clone(), id.clone(), id.clone());
        let status = self.step(
            move |stores| {
                Ok(Approval::find(&stores.trail_of(tenant.as_ref())?, tenant.as_ref(), &own)?.hold.status(now()))
            },
            move |http| {
                Json(&http.send_waiting(&["v1", "approvals", &path], None, linger)?)
                    .text_at("status")
                    .unwrap_or_default()
                    .parse()
            },
        )?;
        if linger && status == ApprovalStatus::Pending {
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(status)
    }

    /// `decision` is an event id or a request id.
    pub fn receipt(&self, decision: &str, status: &'static str, result: Json) -> Result<()> {
        let (tenant, decision, result) = (self.tenant.clone(), decision.to_owned(), result.0.to_owned());
        let kept = match result.len() > crate::domain::proposal::BYTES_MAX {
            true => format!("\"digest\":\"{}\"", crate::domain::digest::Digest::of(&result)),
            false => format!("\"result\":{result}"),
        };
        let body = format!("{{\"decision\":{},\"status\":\"{status}\",{kept}}}", json::quoted(&decision));
        self.step(
            move |stores| {
                Gate::new(&stores)
                    .receipt(
                        &audit::find_decision(&stores.trail_of(tenant.as_ref())?, tenant.as_ref(), &decision)?,
                        status,
                        Body::Text(result),
                    )
                    .map(drop)
            },
            move |http| http.send(&["v1", "receipts"], Some(&body)).map(drop),
        )
    }
}

struct Http<'a> {
    url: &'a url::Url,
    token: &'a str,
    tenant: Option<&'a Tenant>,
    deadline: Duration,
    idempotency_key: Option<&'a str>,
}

impl Http<'_> {
    fn send(&self, path: &[&str], body: Option<&str>) -> Result<String> {
        self.send_waiting(path, body, false)
    }

    fn send_waiting(&self, path: &[&str], body: Option<&str>, linger: bool) -> Result<String> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| Error::input("--url must start with http:// or https://"))?
            .pop_if_empty()
            .extend(path);
        url.query_pairs_mut()
            .extend_pairs(self.tenant.map(|tenant| ("tenant", tenant.as_str())))
            .extend_pairs(linger.then(|| ("wait", (self.deadline.as_secs() / 2).min(2).to_string())));
        let builder =
            reqwest::blocking::Client::builder().timeout(self.deadline).redirect(reqwest::redirect::Policy::none());
        // Loading the system's certificates is most of a hook's time, and plain HTTP needs none.
        let client = if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }
            .build()
            .or_failed("cannot start an HTTP client")?;
        let mut request = body.map_or(client.get(url.clone()), |body| {
            client.post(url.clone()).header("content-type", "application/json").body(body.to_owned())
        });
        if let Some(key) = self.idempotency_key {
            request = request.header("idempotency-key", key);
        }
        let response = request.bearer_auth(self.token).send().or_failed("the gate cannot be reached")?;
        let (status, answer) =
            (response.status(), response.text().ok().and_then(|text| read_message(&text).ok()).unwrap_or_default());
        if status.is_success() {
            Ok(answer)
        } else {
            Err(Error::failed(format!(
                "the gate answered {status}: {}",
                clip(&Json(&answer).text_at("detail").unwrap_or_default(), 500)
            )))
        }
    }
}

/// A message in stored form. It may wrap a proposal, so it may nest deeper than one.
pub fn read_message(text: &str) -> Result<String> {
    json::compact_to_depth(text, 2 * json::DEPTH_MAX)
}

/// A tool's result in stored form. Tools cut text inside a surrogate pair; the half that is left becomes U+FFFD.
pub fn read_result(text: &str) -> Result<String> {
    static ESCAPE: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        regex::Regex::new(r"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\ud[89a-f][0-9a-f]{2}")
            .expect("the pattern is fixed")
    });
    read_message(text).or_else(|_| {
        let mend =
            |found: &regex::Captures| if found[0].len() == 6 { r"\ufffd".to_owned() } else { found[0].to_owned() };
        read_message(&ESCAPE.replace_all(text, mend))
    })
}
