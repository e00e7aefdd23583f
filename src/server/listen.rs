//! Accepts connections, with a bound on how many there are and how slow they may be.

use super::{http, operations};
use crate::domain::{Context, Result};
use crate::jobs::{Stores, ops::monitor::Monitor};
use crate::storage::{Shutdown, runtime};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

const CONNECTIONS_MAX: u32 = 900;
/// For a handshake, for a request's head, and for an idle connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Tls(TlsAcceptor);

impl Tls {
    pub fn load(certificate: &Path, key: &Path) -> Result<Self> {
        let chain = CertificateDer::pem_file_iter(certificate)
            .and_then(Iterator::collect)
            .or_input(format_args!("cannot read the certificate {}", certificate.display()))?;
        let key = PrivateKeyDer::from_pem_file(key).or_input(format_args!("cannot read the key {}", key.display()))?;
        let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions();
        let config = builder
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .or_input("the certificate and the key do not work together")?;
        Ok(Self(Arc::new(config).into()))
    }
}

pub struct Listener {
    socket: tokio::net::TcpListener,
    tls: Option<Tls>,
    pub address: SocketAddr,
}

impl Listener {
    pub fn bind(address: &str, tls: Option<Tls>) -> Result<Self> {
        Self::bind_for("--listen", address, tls)
    }

    /// `flag` is where the address came from.
    pub fn bind_for(flag: &str, address: &str, tls: Option<Tls>) -> Result<Self> {
        let cannot = format!("cannot listen on {address}; give another with {flag}");
        let socket = runtime().block_on(tokio::net::TcpListener::bind(address)).or_failed(&cannot)?;
        Ok(Self { address: socket.local_addr().or_failed(&cannot)?, socket, tls })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves until asked to stop, then lets the requests under way finish.
    pub fn serve(self, stores: &Arc<Stores>, shutdown: &Shutdown) {
        self.accept(|| http::router(stores, shutdown), shutdown);
    }

    /// Serves metrics, health and readiness alone.
    pub fn serve_operations(self, monitor: Monitor, shutdown: &Shutdown) {
        self.accept(|| operations::router(Arc::new(monitor)), shutdown);
    }

    fn accept(self, router: impl FnOnce() -> axum::Router, shutdown: &Shutdown) {
        runtime().block_on(async {
            let (router, places) = (router(), Arc::new(Semaphore::new(CONNECTIONS_MAX as usize)));
            let (closing, closed) = tokio::sync::watch::channel(());
            while !shutdown.requested() {
                let accepted = timeout(Duration::from_millis(100), async {
                    (places.clone().acquire_owned().await, self.socket.accept().await)
                });
                let Ok((place, Ok((stream, _)))) = accepted.await else { continue };
                drop(stream.set_nodelay(true));
                let (router, closed, tls) =
                    (router.clone(), closed.clone(), self.tls.as_ref().map(|tls| tls.0.clone()));
                tokio::spawn(async move {
                    match tls {
                        None => converse(stream, router, closed).await,
                        Some(tls) if let Ok(Ok(stream)) = timeout(HEAD_TIMEOUT, tls.accept(stream)).await => {
                            converse(stream, router, closed).await
                        }
                        Some(_) => {}
                    }
                    drop(place);
                });
            }
            drop(closing);
            drop(timeout(DRAIN_TIMEOUT, places.acquire_many(CONNECTIONS_MAX)).await);
        });
    }
}

async fn converse(
    mut stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: axum::Router,
    mut closed: tokio::sync::watch::Receiver<()>,
) {
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(64 << 10);
    {
        let mut connection =
            std::pin::pin!(builder.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router)));
        tokio::select! {
            _ = connection.as_mut() => {}
            _ = closed.changed() => {
                connection.as_mut().graceful_shutdown();
                return drop(connection.await);
            }
        }
    }
    // Closing with a body unread would reset the connection before its client has seen why it was refused.
    let linger = async { stream.shutdown().await.and(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await) };
    drop(timeout(LINGER_TIMEOUT, linger).await);
}
