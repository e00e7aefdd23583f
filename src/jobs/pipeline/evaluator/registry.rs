//! Looks up the schemas of framed requests in a registry that has Confluent's API.

use crate::domain::{Context, Error, ErrorKind, Result};
use crate::encoding::avro::framed::WriterSchema;
use crate::storage::{runtime, web};
use serde::Deserialize;
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};
use url::Url;

/// The cache is emptied when it holds this many schemas.
const SCHEMAS_MAX: usize = 1000;
/// The evaluator waits for each look-up, so the registry is asked for no more than this in each `PERIOD`. A flood of
/// wrong ids, or a registry that is down, then delays other requests only a little.
const WAITING_PER_PERIOD: Duration = Duration::from_secs(1);
const PERIOD: Duration = Duration::from_secs(10);

pub(crate) struct SchemaRegistry {
    url: Url,
    http: reqwest::Client,
    /// An id never changes its schema. One that failed is tried again in the next period.
    schemas: HashMap<u32, Result<WriterSchema>>,
    period_began: Instant,
    waited: Duration,
}

impl SchemaRegistry {
    /// The URL may hold a user and a password.
    pub fn new(url: &str) -> Result<Self> {
        let url = Url::parse(url).or_input("--schema-registry is no URL")?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Error::input("--schema-registry must start with http:// or https://"));
        }
        Ok(Self {
            url,
            http: web::client()?,
            schemas: HashMap::new(),
            period_began: Instant::now(),
            waited: Duration::ZERO,
        })
    }

    /// The JSON of a datum that was written with the schema of this id.
    pub(super) fn decode(&mut self, id: u32, datum: &[u8]) -> Result<String> {
        if self.period_began.elapsed() > PERIOD || self.schemas.len() >= SCHEMAS_MAX {
            let has_room = self.schemas.values().filter(|schema| schema.is_ok()).count() < SCHEMAS_MAX;
            self.schemas.retain(|_, schema| has_room && schema.is_ok());
        }
        if self.period_began.elapsed() > PERIOD {
            self.period_began = Instant::now();
            self.waited = Duration::ZERO;
        }
        if !self.schemas.contains_key(&id) {
            let schema = self.look_up(id);
            self.schemas.insert(id, schema);
        }
        self.schemas[&id].as_ref().map_err(Error::clone)?.to_json(datum)
    }

    fn look_up(&mut self, id: u32) -> Result<WriterSchema> {
        #[derive(Deserialize)]
        struct Registered {
            schema: String,
        }
        let unavailable = || {
            Error::input(format!(
                "the schema {id} cannot be looked up in the registry just now; send the request again"
            ))
        };
        let Some(time_left) = WAITING_PER_PERIOD.checked_sub(self.waited) else { return Err(unavailable()) };
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| unavailable())?.pop_if_empty().extend(["schemas", "ids", &id.to_string()]);
        let started = Instant::now();
        let answer = runtime().block_on(async {
            web::json::<Registered>(self.http.get(url).timeout(time_left + WAITING_PER_PERIOD)).await
        });
        self.waited += started.elapsed();
        match answer {
            Ok(registered) => {
                WriterSchema::parse(&registered.schema).map_err(|error| error.at(format_args!("the schema {id}")))
            }
            Err(error) => {
                tracing::warn!("the schema registry gave no schema {id}: {error}");
                let is_unknown = error.kind() == ErrorKind::Input;
                Err(if is_unknown {
                    Error::input(format!("the registry gives no schema with the id {id}; register it first"))
                } else {
                    unavailable()
                })
            }
        }
    }
}
