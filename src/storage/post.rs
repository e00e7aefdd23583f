//! Sends mail and webhooks.

use crate::domain::{Context, Error, Result, digest::Digest, text};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use lettre::{
    Message, SmtpTransport, Transport,
    message::{Mailbox, header::ContentType},
    transport::smtp::SMTP_PORT,
};
use reqwest::StatusCode;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Mailer {
    transport: SmtpTransport,
    from: Mailbox,
}

pub fn mailbox(address: &str) -> Result<Mailbox> {
    address.parse().or_input(format_args!("{} is no mail address", text::quote(address)))
}

impl Mailer {
    /// `smtp://host:25`, `smtp://user:password@host:587?tls=required` or `smtps://host`.
    pub fn new(url: &str, from: &str) -> Result<Self> {
        let invalid = "the SMTP address is invalid; write smtp://host:25, or smtps://user:password@host";
        let mut url: url::Url = url.parse().or_input(invalid)?;
        // A password never crosses the network in the clear.
        if url.scheme() == "smtp" && url.password().is_some() {
            if url.port().is_none() && url.query().is_none() {
                _ = url.set_port(Some(SMTP_PORT));
            }
            url.set_query(Some("tls=required"));
        }
        let builder = SmtpTransport::from_url(url.as_str()).or_input(invalid)?;
        Ok(Self { transport: builder.timeout(Some(TIMEOUT)).build(), from: mailbox(from)? })
    }

    /// `id` is the same when a message is sent again, so that mail systems can drop the repeat.
    pub fn send(&self, to: &str, id: &str, subject: &str, body: &str) -> Result<()> {
        let message = Message::builder()
            .from(self.from.clone())
            .to(mailbox(to)?)
            .message_id(Some(format!("<{id}@{}>", self.from.email.domain())));
        let message = message
            .subject(text::clip(subject, 160))
            .header(ContentType::TEXT_PLAIN)
            .body(body.to_owned())
            .or_input("cannot write the mail")?;
        self.transport.send(&message).map(drop).or_failed(format_args!("cannot mail {to}"))
    }
}

/// Signs as the Standard Webhooks specification says.
pub struct Webhook {
    client: reqwest::blocking::Client,
    url: url::Url,
    key: Vec<u8>,
}

impl Webhook {
    pub fn new(url: &str, secret: &str) -> Result<Self> {
        let key = secret
            .strip_prefix("whsec_")
            .map_or(Ok(secret.into()), |encoded| BASE64.decode(encoded))
            .or_input("the webhook secret after whsec_ is no base64")?;
        let client =
            reqwest::blocking::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none()).build();
        Ok(Self {
            client: client.or_failed("cannot start an HTTP client")?,
            url: url.parse().or_input("the webhook's address is no URL")?,
            key,
        })
    }

    /// An error of the kind `Refused` says that the receiver will never take this body. Any other may pass.
    pub fn send(&self, id: &str, body: String) -> Result<()> {
        let seconds = (super::now().0 / 1000).to_string();
        let signature =
            format!("v1,{}", BASE64.encode(Digest::hmac(&self.key, format!("{id}.{seconds}.{body}").as_bytes()).0));
        let request = self.client.post(self.url.clone()).header("content-type", "application/json");
        let request = request
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", signature);
        // The address is often a secret itself, so it stays out of messages.
        match request
            .body(body)
            .send()
            .map_err(reqwest::Error::without_url)
            .or_failed("cannot reach the webhook")?
            .status()
        {
            status if status.is_success() => Ok(()),
            // The other client errors are about the address or the credentials, which can be mended.
            status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY) => {
                Err(Error::refused(format!("the webhook answered {status}")))
            }
            status => Err(Error::failed(format!("the webhook answered {status}"))),
        }
    }
}
