//! The hub's gRPC port serves a role its own calls, and a stranger nothing.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tonic::client::Grpc;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic::{Code, Request};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_prost::ProstCodec;

use crate::harness::{Cluster, within};

const CONTRACT: &str = include_str!("../../../proto/internal/hub.proto");
const ROLES: [&str; 4] = ["ingress", "gateway", "courier", "control"];

/// Each call's service and path.
fn calls() -> Vec<(String, String)> {
    let (mut calls, mut service) = (Vec::new(), "");
    for line in CONTRACT.lines() {
        match line.trim().split([' ', '(']).collect::<Vec<_>>()[..] {
            ["service", name, ..] => service = name,
            ["rpc", name, ..] => {
                calls.push((service.to_lowercase(), format!("/agenthub.hub.v1.{service}/{name}")))
            }
            _ => {}
        }
    }
    calls
}

fn tls_file(cluster: &Cluster, name: &str) -> Vec<u8> {
    fs::read(cluster.dir().join("tls").join(name)).unwrap()
}

fn identity_of(cluster: &Cluster, role: &str) -> Identity {
    Identity::from_pem(tls_file(cluster, &format!("{role}.pem")), tls_file(cluster, &format!("{role}.key")))
}

/// Right in every name, but not signed by the cluster's CA.
fn foreign_identity() -> Identity {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "AgentHub local ca");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let names = CertificateParams::new(ROLES.map(|role| format!("{role}.agenthub.internal"))).unwrap();
    Identity::from_pem(names.signed_by(&key, &ca).unwrap().pem(), key.serialize_pem())
}

fn channel(cluster: &Cluster, identity: Option<Identity>) -> Channel {
    let ca = Certificate::from_pem(tls_file(cluster, "ca.pem"));
    let tls = ClientTlsConfig::new().ca_certificate(ca).domain_name("hub.agenthub.internal");
    let tls = identity.into_iter().fold(tls, ClientTlsConfig::identity);
    let endpoint = Channel::from_shared(format!("https://{}", cluster.member("hub-1").detail("address")));
    endpoint.unwrap().tls_config(tls).unwrap().connect_lazy()
}

/// How a call with an empty message begins. An error with a cause never reached the hub's services.
async fn begin(channel: &Channel, path: &str) -> Result<(), tonic::Status> {
    let mut client = Grpc::new(channel.clone());
    client.ready().await.unwrap();
    let call =
        client.server_streaming(Request::new(()), path.parse().unwrap(), ProstCodec::<(), ()>::default());
    within(path, call).await.map(drop)
}

#[tokio::test]
async fn only_a_certificate_from_the_clusters_ca_gets_in() {
    let cluster = Cluster::start().await;
    let mut health = HealthClient::new(channel(&cluster, Some(identity_of(&cluster, "courier"))));
    let answer = health.check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(answer.get_ref().status(), ServingStatus::Serving);

    let plain = Channel::from_shared(format!("http://{}", cluster.member("hub-1").detail("address")));
    let strangers =
        [plain.unwrap().connect_lazy(), channel(&cluster, None), channel(&cluster, Some(foreign_identity()))];
    for stranger in &strangers {
        for (_, path) in calls() {
            let refusal = begin(stranger, &path).await.unwrap_err();
            assert!(std::error::Error::source(&refusal).is_some(), "{path} was answered: {refusal:?}");
        }
    }
}

#[tokio::test]
async fn a_role_may_make_only_its_own_calls() {
    let cluster = Cluster::start().await;
    let calls = calls();
    for role in ROLES {
        assert!(calls.iter().any(|(service, _)| service == role), "{role} has no calls in the contract");
        let channel = channel(&cluster, Some(identity_of(&cluster, role)));
        for (service, path) in &calls {
            assert!(ROLES.contains(&service.as_str()), "teach this test who may call {path}");
            let outcome = begin(&channel, path).await;
            let forbidden = outcome.as_ref().is_err_and(|status| status.code() == Code::PermissionDenied);
            assert_eq!(forbidden, service != role, "{role} called {path}: {outcome:?}");
        }
    }
}
