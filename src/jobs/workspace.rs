//! The log, the archive and the keys that jobs work on.

use super::{
    PolicyCache,
    pipeline::chainer::{
        self,
        embedded::{Embedded, OnBackfill},
    },
};
use crate::domain::{
    Result, Tenant,
    digest::RequestKey,
    message::{Answer, Submission},
    policy::Policy,
};
use crate::storage::{
    Shutdown,
    archive::{Archive, Store},
    keys::Keys,
    lock,
    log::{
        Log,
        kafka::{Address, Kafka},
        sqlite::Sqlite,
    },
    metrics::{Answered, Asked},
    threads,
    trail::Trail,
};
use std::{
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock},
    thread::JoinHandle,
};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub data: PathBuf,
    pub kafka: Option<Address>,
    /// `<data>/archive` if left out.
    pub archive: Option<String>,
    /// Variables such as `AWS_REGION`, for object stores.
    pub credentials: Vec<(String, String)>,
    pub refuse_unknown_tenants: bool,
    /// On Kafka, run a chainer in this process while no other is running.
    pub stand_in: bool,
}

#[derive(Clone)]
pub enum Backend {
    Embedded(Arc<Sqlite>),
    Kafka(Kafka),
}

pub struct Workspace {
    pub settings: Settings,
    pub backend: Backend,
    pub archive: Archive,
    pub keys: Keys,
    pub compiled: Arc<PolicyCache>,
    request_key: OnceLock<RequestKey>,
    /// `Some` once the log is ready for writing, holding the stand-in chainer if one was needed.
    ready: Mutex<Option<Option<StandIn>>>,
}

type StandIn = (Shutdown, JoinHandle<()>);

impl Workspace {
    /// Opens nothing for writing, and makes no files.
    pub fn open(settings: Settings) -> Result<Self> {
        Self::open_by(settings, Kafka::connect)
    }

    /// For archiving alone, which must work on topics whose partition count was changed.
    pub fn open_to_drain(settings: Settings) -> Result<Self> {
        Self::open_by(settings, Kafka::connect_to_drain)
    }

    fn open_by(settings: Settings, connect: fn(&Address) -> Result<Kafka>) -> Result<Self> {
        let store = match &settings.archive {
            Some(url) => Store::open(url, &settings.credentials)?,
            None => Store::folder(&settings.data.join("archive")),
        };
        let backend = match &settings.kafka {
            Some(address) => Backend::Kafka(connect(address)?),
            None => Backend::Embedded(Arc::new(Sqlite::new(&settings.data))),
        };
        let (archive, keys) = (Archive { store }, Keys::of(&settings.data));
        Ok(Self {
            settings,
            backend,
            archive,
            keys,
            compiled: Arc::default(),
            request_key: OnceLock::new(),
            ready: Mutex::new(None),
        })
    }

    pub fn embedded(data: impl Into<PathBuf>) -> Result<Self> {
        Self::open(Settings { data: data.into(), ..Settings::default() })
    }

    pub fn log(&self) -> &dyn Log {
        match &self.backend {
            Backend::Embedded(log) => &**log,
            Backend::Kafka(log) => log,
        }
    }

    pub fn trail(&self) -> Result<Trail> {
        self.trail_of(None)
    }

    /// A trail in which only `tenant` is sure to be whole.
    pub fn trail_of(&self, tenant: Option<&Tenant>) -> Result<Trail> {
        Trail::open(self.log(), &self.archive, tenant)
    }

    pub fn request_key(&self) -> Result<RequestKey> {
        match self.request_key.get() {
            Some(key) => Ok(*key),
            None => self.log().request_key().map(|key| *self.request_key.get_or_init(|| key)),
        }
    }

    /// The policy that the tenant's next proposal is likely to be decided under.
    pub fn policy(&self, tenant: &Tenant) -> Result<Arc<Policy>> {
        self.compiled.of_shared(self.log().policy(tenant)?)
    }

    /// Makes sure that there is a chainer to hand work to.
    pub fn prepare(&self) -> Result<()> {
        let mut ready = lock(&self.ready);
        if ready.is_some() {
            return Ok(());
        }
        *ready = Some(match &self.backend {
            Backend::Embedded(log) if !log.exists() => {
                // Starting a chain anew beside an archive that has it would fork it.
                let trail = Trail::of_archive(self.archive.clone());
                log.create(|state_store| chainer::rebuild(state_store, &trail, &self.compiled)).map(|()| None)?
            }
            // While the group's coordinator moves, nobody can tell; that is no reason to fail, nor to stand in.
            Backend::Kafka(kafka) if self.settings.stand_in && kafka.is_running("chainer") == Ok(false) => {
                kafka.request_key()?;
                tracing::info!("no chainer is running, so this command stands in for one");
                let (shutdown, kafka, archive) = (Shutdown::default(), kafka.clone(), self.archive.clone());
                let own = shutdown.clone();
                let run = move || {
                    chainer::service::run(&kafka, &archive, &own).unwrap_or_else(|error| tracing::error!("{error}"))
                };
                Some((shutdown, threads::spawn("chainer", run)))
            }
            _ => None,
        });
        Ok(())
    }

    /// Gives each submission's answer, once its event is durable.
    pub fn submit(&self, batch: Vec<Submission>) -> Result<Vec<Answer>> {
        self.submit_with(batch, OnBackfill::Wait)
    }

    pub(super) fn submit_with(&self, batch: Vec<Submission>, on_backfill: OnBackfill) -> Result<Vec<Answer>> {
        self.prepare()?;
        let chainer = chainer::Chainer { compiled: &self.compiled, key: self.request_key()? };
        let trail = |tenant: &Tenant| self.trail_of(Some(tenant));
        let Backend::Embedded(log) = &self.backend else {
            // On Kafka the chainer keeps the metrics, so that each decision is counted once.
            return self.log().submit(batch, &|state_store, queue| chainer.run_queue(state_store, queue, trail));
        };
        let asked: Vec<_> = batch.iter().map(Asked::of).collect();
        let answers = Embedded { chainer, log, trail: &trail }.submit(batch, on_backfill)?;
        let mut answered = Answered::default();
        asked.into_iter().zip(&answers).for_each(|(asked, answer)| answered.add(asked, answer));
        answered.committed();
        Ok(answers)
    }

    pub fn submit_one(&self, submission: Submission) -> Result<Answer> {
        Ok(self.submit(vec![submission])?.remove(0))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if let Some(Some((shutdown, chainer))) = lock(&self.ready).take() {
            shutdown.request();
            drop(chainer.join());
        }
    }
}
