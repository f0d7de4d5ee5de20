//! Who is calling. Over a network that is always mutual TLS, and a certificate names its roles.

use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use serde::Deserialize;
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};
use tonic::{Request, Status};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Ingress,
    Gateway,
    Hub,
    Courier,
    Control,
}

/// Marks a request that never left the process. Extensions do not travel, so no peer can claim it.
#[derive(Clone, Copy)]
pub(crate) struct SameProcess;

impl Role {
    /// The DNS name that a certificate must have to act as this role.
    pub fn certificate_name(self) -> String {
        format!("{self}.agenthub.internal")
    }

    /// An interceptor that lets only this role's calls through.
    pub fn only(self) -> impl Fn(Request<()>) -> Result<Request<()>, Status> + Clone {
        move |request| {
            let is_named = || {
                request.peer_certs().is_some_and(|chain| chain.first().is_some_and(|it| self.is_named_in(it)))
            };
            if request.extensions().get::<SameProcess>().is_some() || is_named() {
                Ok(request)
            } else {
                Err(Status::permission_denied(format!(
                    "this call needs a certificate for {}",
                    self.certificate_name()
                )))
            }
        }
    }

    fn is_named_in(self, certificate: &CertificateDer) -> bool {
        let (Ok(certificate), Ok(name)) =
            (ParsedCertificate::try_from(certificate), ServerName::try_from(self.certificate_name()))
        else {
            return false;
        };
        rustls::client::verify_server_name(&certificate, &name).is_ok()
    }
}

/// The cluster's own authority, and this process's certificate and key, in PEM.
pub struct Certificates {
    pub ca: String,
    pub cert: String,
    pub key: String,
}

impl Certificates {
    pub(crate) fn for_server(&self) -> ServerTlsConfig {
        let identity = Identity::from_pem(&self.cert, &self.key);
        ServerTlsConfig::new()
            .identity(identity)
            .client_ca_root(Certificate::from_pem(&self.ca))
            .timeout(crate::DEADLINE)
    }

    /// Hubs are dialled by address, so the name to expect is the role's and not the host's.
    pub(crate) fn for_client(&self) -> ClientTlsConfig {
        let identity = Identity::from_pem(&self.cert, &self.key);
        let config =
            ClientTlsConfig::new().identity(identity).ca_certificate(Certificate::from_pem(&self.ca));
        config.domain_name(Role::Hub.certificate_name())
    }
}
