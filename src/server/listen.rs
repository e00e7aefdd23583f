//! Accepts connections, with a bound on how many there are and how slow they may be.

use super::{http, oidc::Provider, operations};
use crate::domain::{Context, Result};
use crate::jobs::{Stores, ops::monitor::Monitor};
use crate::storage::{Shutdown, runtime};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use std::{net::SocketAddr, path::Path, pin::pin, sync::Arc, time::Duration};
use tokio::{
    io::{self, AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::timeout,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self, ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

const CONNECTIONS_MAX: u32 = 900;
/// The most that a connection buffers, which also limits the size of a request's head.
const BUFFER_BYTES_MAX: usize = 64 << 10;
/// The time allowed for a TLS handshake, for a request's head, and for an idle connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a closing connection goes on reading what its client still sends.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the requests under way may take to finish once the server is asked to stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const SHUTDOWN_CHECK_EVERY: Duration = Duration::from_millis(100);

/// A certificate and its key, ready to serve with.
pub struct Tls(TlsAcceptor);

impl Tls {
    pub fn load(certificate: &Path, key: &Path) -> Result<Self> {
        let chain = CertificateDer::pem_file_iter(certificate)
            .and_then(Iterator::collect)
            .or_input(format_args!("cannot read the certificate {}", certificate.display()))?;
        let key = PrivateKeyDer::from_pem_file(key).or_input(format_args!("cannot read the key {}", key.display()))?;
        let config = tls_config(chain, key).or_input("the certificate and the key do not work together")?;
        Ok(Self(TlsAcceptor::from(Arc::new(config))))
    }
}

fn tls_config(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<ServerConfig, rustls::Error> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    builder.with_no_client_auth().with_single_cert(chain, key)
}

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    provider: Option<Arc<Provider>>,
    pub address: SocketAddr,
}

impl Listener {
    pub fn bind(address: &str, tls: Option<Tls>) -> Result<Self> {
        Self::bind_for("--listen", address, tls)
    }

    /// Like `bind`, for an address that was given with another command-line `flag`. An error names that flag.
    pub fn bind_for(flag: &str, address: &str, tls: Option<Tls>) -> Result<Self> {
        let failure = format!("cannot listen on {address}; give another with {flag}");
        let socket = runtime().block_on(TcpListener::bind(address)).or_failed(&failure)?;
        let address = socket.local_addr().or_failed(&failure)?;
        let tls = tls.map(|Tls(acceptor)| acceptor);
        Ok(Self { socket, tls, provider: None, address })
    }

    /// Makes the server take the access tokens of an OpenID provider too.
    #[cfg(feature = "cli")]
    pub(crate) fn with_provider(self, provider: Option<Provider>) -> Self {
        Self { provider: provider.map(Arc::new), ..self }
    }

    pub fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }

    /// Serves until asked to stop, then lets the requests under way finish.
    pub fn serve(self, stores: &Arc<Stores>, shutdown: &Shutdown) {
        runtime().block_on(async {
            let router = http::router(stores, self.provider.clone(), self.tls.is_some(), shutdown);
            self.run(router, shutdown).await;
        });
    }

    pub(crate) fn serve_router(self, router: Router, shutdown: &Shutdown) {
        runtime().block_on(self.run(router, shutdown));
    }

    /// Serves only metrics, health and readiness.
    pub fn serve_operations(self, monitor: Monitor, shutdown: &Shutdown) {
        runtime().block_on(async {
            let router = operations::router(Arc::new(monitor));
            self.run(router, shutdown).await;
        });
    }

    async fn run(&self, router: Router, shutdown: &Shutdown) {
        let permits = Arc::new(Semaphore::new(CONNECTIONS_MAX as usize));
        // Nothing is sent on this channel. Dropping the sender tells every connection that the server is stopping.
        let (stop_sender, stop_receiver) = watch::channel(());
        while !shutdown.requested() {
            let accepted = timeout(SHUTDOWN_CHECK_EVERY, self.accept(&permits)).await;
            let Ok(Some((permit, stream))) = accepted else { continue };
            let _ = stream.set_nodelay(true);
            let connection = serve_connection(stream, self.tls.clone(), router.clone(), stop_receiver.clone());
            tokio::spawn(async move {
                connection.await;
                drop(permit);
            });
        }
        drop(stop_sender);
        // Every permit is free again once the last connection has ended.
        let _ = timeout(DRAIN_TIMEOUT, permits.acquire_many(CONNECTIONS_MAX)).await;
    }

    /// Waits until there is room for another connection, and then for a client.
    async fn accept(&self, permits: &Arc<Semaphore>) -> Option<(OwnedSemaphorePermit, TcpStream)> {
        let permit = permits.clone().acquire_owned().await.ok()?;
        let (stream, _) = self.socket.accept().await.ok()?;
        Some((permit, stream))
    }
}

async fn serve_connection(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router, stop: watch::Receiver<()>) {
    let Some(tls) = tls else { return serve_http(stream, router, stop).await };
    if let Ok(Ok(stream)) = timeout(HEAD_TIMEOUT, tls.accept(stream)).await {
        serve_http(stream, router, stop).await;
    }
}

async fn serve_http(
    mut stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    mut stop: watch::Receiver<()>,
) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(BUFFER_BYTES_MAX);
    {
        let service = TowerToHyperService::new(router);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
        tokio::select! {
            _ = connection.as_mut() => {}
            _ = stop.changed() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
                return;
            }
        }
    }
    let _ = timeout(LINGER_TIMEOUT, linger(&mut stream)).await;
}

/// Ends the output and discards the rest of the input. Closing with a body unread would reset the connection before the
/// client has seen why its request was refused.
async fn linger(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) {
    let _ = stream.shutdown().await;
    let _ = io::copy(stream, &mut io::sink()).await;
}
