//! One of AgentHub's public ports on loopback, with or without TLS.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use agenthub_sdk::Hub;
use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::Full;
use hyper::Uri;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

pub type Connection = SendRequest<Full<Bytes>>;

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub tls: Option<Trust>,
}

/// The one certificate that a port is checked against.
#[derive(Clone)]
pub struct Trust {
    pem: Bytes,
    connector: TlsConnector,
}

impl Trust {
    pub fn read(file: &Path) -> Result<Self> {
        agenthub_sdk::install_crypto_provider();
        let (pem, mut roots) = (std::fs::read(file)?, RootCertStore::empty());
        roots.add(CertificateDer::from_pem_slice(&pem)?)?;
        let provider = CryptoProvider::get_default().context("no TLS provider is installed")?;
        let config = ClientConfig::builder_with_provider(Arc::clone(provider))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { pem: pem.into(), connector: Arc::new(config).into() })
    }
}

impl Endpoint {
    pub fn plain(address: SocketAddr) -> Self {
        Self { address, tls: None }
    }

    /// A client with connections of its own.
    pub fn root(&self) -> Result<Hub> {
        Ok(match &self.tls {
            Some(trust) => Hub::trusting(&format!("https://{}", self.address), &trust.pem)?,
            None => Hub::new(&format!("http://{}", self.address))?,
        })
    }

    /// The same instance, reached here.
    pub fn reach(&self, instance: &Hub) -> Result<Hub> {
        Ok(self.root()?.at_path(instance.url().parse::<Uri>()?.path()))
    }

    pub async fn connect(&self) -> Result<Connection> {
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        match &self.tls {
            Some(trust) => speak_http(trust.connector.connect(self.address.ip().into(), stream).await?).await,
            None => speak_http(stream).await,
        }
    }
}

async fn speak_http(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Connection> {
    let (connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(connection)
}
