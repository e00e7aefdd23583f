//! Signs Kafka clients in with SASL OAUTHBEARER, by a token from an OpenID provider or by Amazon MSK's IAM.
//!
//! librdkafka asks for a token only when a client is polled, and many clients here never are. So each client is given
//! its token when it is made, and a thread renews it.

use super::{Address, native::TokenSlot};
use crate::domain::{
    Context, Error, Result,
    time::{SECOND, Time},
};
use crate::storage::{aws, lock, now, runtime, threads, web};
use rdkafka::{ClientContext, client::Client};
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{
        Arc, Mutex,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::Duration,
};

const PREFIX: &str = "sasl.oauthbearer.";
/// The settings under `PREFIX` that are acted on here. They have librdkafka's names, and `region` is ours.
const SETTINGS: [&str; 7] =
    ["method", "client.id", "client.secret", "token.endpoint.url", "scope", "extensions", "region"];
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// The life of a token whose provider states none.
const LIFE_DEFAULT_SECONDS: i64 = 300;

/// The settings of one way to sign in, by their names without `PREFIX`.
type Settings = BTreeMap<String, String>;

/// The clients of a process share their tokens.
static TOKENS: Mutex<BTreeMap<Settings, Token>> = Mutex::new(BTreeMap::new());

#[derive(Clone, PartialEq)]
struct Token {
    value: String,
    renew_at: Time,
    expires_at: Time,
}

/// Whether this property is for this module, and must be kept from librdkafka.
pub(super) fn takes_property(name: &str) -> bool {
    name.strip_prefix(PREFIX).is_some_and(|setting| SETTINGS.contains(&setting))
}

/// A client whose token is kept fresh, if it needs one.
pub(super) struct SignedIn<C> {
    /// This is declared first, so that it is dropped before the client.
    _renewer: Option<Renewer>,
    client: C,
}

struct Renewer {
    slot: Arc<TokenSlot>,
    /// Dropping this ends the thread.
    _alive: Sender<()>,
}

impl<C> SignedIn<C> {
    /// `inner` gives the librdkafka client within `client`.
    pub fn new<X: ClientContext>(client: C, inner: impl Fn(&C) -> &Client<X>, address: &Address) -> Result<Self> {
        let settings = settings_of(address);
        if settings.get("method").is_none_or(|method| method == "default") {
            return Ok(Self { _renewer: None, client });
        }
        let mut token = current_token(&settings)?;
        let slot = Arc::new(TokenSlot::of(inner(&client)));
        let (alive, ended) = mpsc::channel();
        let signed_in = Self { _renewer: Some(Renewer { slot: slot.clone(), _alive: alive }), client };
        let extensions = extensions_of(&settings)?;
        slot.set(&token.value, token.expires_at, &extensions)?;
        threads::spawn("kafka-token", move || {
            while ended.recv_timeout(CHECK_EVERY) == Err(RecvTimeoutError::Timeout) {
                let renewed = current_token(&settings).and_then(|newest| {
                    if newest != token {
                        slot.set(&newest.value, newest.expires_at, &extensions)?;
                    }
                    Ok(newest)
                });
                match renewed {
                    Ok(newest) => token = newest,
                    Err(error) => tracing::warn!("{error}"),
                }
            }
        });
        Ok(signed_in)
    }
}

impl<C> Deref for SignedIn<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.client
    }
}

impl Drop for Renewer {
    fn drop(&mut self) {
        self.slot.close();
    }
}

fn settings_of(address: &Address) -> Settings {
    let own = address.properties.iter().filter(|(name, _)| takes_property(name));
    let mut settings: Settings = own.map(|(name, value)| (name[PREFIX.len()..].to_owned(), value.clone())).collect();
    if let Some(region) = aws::region_of_broker(&address.brokers) {
        settings.entry("region".to_owned()).or_insert(region);
    }
    settings
}

/// The names and values of `extensions` in turn, as librdkafka takes them.
fn extensions_of(settings: &Settings) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for pair in settings.get("extensions").into_iter().flat_map(|pairs| pairs.split(',')) {
        let (name, value) =
            pair.split_once('=').ok_or_else(|| Error::input("write sasl.oauthbearer.extensions as a=b,c=d"))?;
        texts.extend([name.trim().to_owned(), value.trim().to_owned()]);
    }
    Ok(texts)
}

/// The shared token. A new one is fetched halfway through its life, and the old one serves while that fails.
fn current_token(settings: &Settings) -> Result<Token> {
    let mut tokens = lock(&TOKENS);
    if let Some(token) = tokens.get(settings).filter(|token| now() < token.renew_at) {
        return Ok(token.clone());
    }
    // The caller may be on a thread of the runtime, which must not be entered twice.
    let fetched = thread::scope(|scope| scope.spawn(|| runtime().block_on(fetch(settings))).join());
    match fetched.unwrap_or_else(|_| Err(Error::failed("it broke down"))) {
        Ok(token) => Ok(tokens.entry(settings.clone()).insert_entry(token).get().clone()),
        Err(error) => {
            let error = error.at("cannot get a token for Kafka");
            let Some(old) = tokens.get_mut(settings).filter(|old| now() < old.expires_at) else { return Err(error) };
            tracing::warn!("{error}");
            old.renew_at = now().plus(SECOND).min(old.expires_at);
            Ok(old.clone())
        }
    }
}

async fn fetch(settings: &Settings) -> Result<Token> {
    let asked_at = now();
    let (value, life_seconds) = match settings["method"].to_ascii_lowercase().as_str() {
        "oidc" => by_client_credentials(settings).await?,
        "aws_msk_iam" => aws::msk_token(settings.get("region").cloned()).await?,
        _ => return Err(Error::input("sasl.oauthbearer.method is oidc or aws_msk_iam")),
    };
    let life = life_seconds.saturating_mul(SECOND);
    Ok(Token { value, renew_at: asked_at.plus(life / 2), expires_at: asked_at.plus(life) })
}

/// Gives an access token, and its life in seconds.
async fn by_client_credentials(settings: &Settings) -> Result<(String, i64)> {
    #[derive(Deserialize)]
    struct Issued {
        access_token: String,
        expires_in: Option<i64>,
    }
    let required = |name: &str| settings.get(name).ok_or("it is missing").or_input(format_args!("{PREFIX}{name}"));
    let endpoint = web::secure_url(required("token.endpoint.url")?, "sasl.oauthbearer.token.endpoint.url")?;
    let mut form = vec![("grant_type", "client_credentials")];
    form.extend(settings.get("scope").map(|scope| ("scope", scope.as_str())));
    let request = web::client()?.post(endpoint).basic_auth(required("client.id")?, Some(required("client.secret")?));
    let issued: Issued = web::json(request.form(&form)).await.map_err(|error| error.at("the token endpoint"))?;
    Ok((issued.access_token, issued.expires_in.unwrap_or(LIFE_DEFAULT_SECONDS)))
}
