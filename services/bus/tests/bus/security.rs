//! TLS, credentials, and mistakes in configuring them.

use std::fs;
use std::path::PathBuf;

use agenthub_bus::{NatsConfig, Redis, RedisConfig, Routes, RunQueue, Unavailable};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::queue::Hub;
use crate::routes::{keep_alive, route};
use crate::servers::{Server, until};

/// An authority, and one certificate from it for every address that a test server may get.
struct Pki(TempDir);

impl Pki {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let hosts: Vec<String> = (1..100).map(|n| format!("127.0.42.{n}")).collect();
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new(hosts).unwrap().signed_by(&key, &ca).unwrap();
        let dir = TempDir::new().unwrap();
        for (name, pem) in [("ca", ca.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())] {
            fs::write(dir.path().join(name), pem).unwrap();
        }
        Self(dir)
    }

    fn paths(&self) -> [PathBuf; 3] {
        ["ca", "cert", "key"].map(|name| self.0.path().join(name))
    }
}

async fn assert_shut_out(config: NatsConfig) {
    assert_eq!(Hub::new(&config).await.queue.publish(1, Bytes::new()).await, Err(Unavailable));
}

#[tokio::test]
async fn nats_with_mutual_tls_and_a_password() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let [ca, cert, key] = pki.paths();
    let settings = format!(
        "tls {{ ca_file: {ca:?}, cert_file: {cert:?}, key_file: {key:?}, verify: true }}
         authorization {{ user: hub, password: right }}"
    );
    let server = Server::nats(&settings).started().await;
    let config = NatsConfig {
        user: Some("hub".into()),
        password: Some("right".into()),
        ca: Some(ca),
        cert: Some(cert),
        key: Some(key),
        ..server.nats_config()
    };
    Hub::new(&config).await.works().await;

    assert_shut_out(NatsConfig { password: Some("wrong".into()), ..config.clone() }).await;
    assert_shut_out(NatsConfig { cert: None, key: None, ..config.clone() }).await;
    assert_shut_out(NatsConfig { ca: stranger.paths().into_iter().next(), ..config }).await;
}

#[tokio::test]
async fn nats_with_a_token_and_no_fallback_from_tls() {
    let server = Server::nats("authorization { token: right }").started().await;
    let config = NatsConfig { token: Some("right".into()), ..server.nats_config() };
    Hub::new(&config).await.works().await;

    assert_shut_out(server.nats_config()).await;
    let pki = Pki::new();
    assert_shut_out(NatsConfig { ca: pki.paths().into_iter().next(), ..config }).await;
}

/// A NATS JWT, in which `issuer` grants `subject` what `nats` says.
fn jwt(issuer: &nkeys::KeyPair, subject: &nkeys::KeyPair, mut nats: Value) -> String {
    nats["version"] = json!(2);
    let claims = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test]
async fn nats_with_a_credentials_file() {
    use nkeys::KeyPair;

    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "mem_storage": 64 << 20});
    let [system_grant, grant] = [(&system, json!({})), (&account, limits)].map(|(account, limits)| {
        let jwt = jwt(&operator, account, json!({"type": "account", "limits": limits}));
        format!("{}: {jwt:?}", account.public_key())
    });
    let settings = format!(
        "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{ {system_grant}, {grant} }}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        system.public_key(),
    );
    let server = Server::nats(&settings).started().await;

    let section = |name, body| format!("-----BEGIN {name}-----\n{body}\n------END {name}------\n");
    let user_jwt = jwt(&account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1}));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, section("NATS USER JWT", user_jwt) + &section("USER NKEY SEED", user.seed().unwrap()))
        .unwrap();
    let config = NatsConfig { credentials_file: Some(file.path().into()), ..server.nats_config() };
    Hub::new(&config).await.works().await;
    assert_shut_out(server.nats_config()).await;
}

#[tokio::test]
async fn redis_with_tls_and_a_user_confined_to_our_keys() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let [ca, cert, key] = pki.paths();
    let settings = format!(
        "port 0\ntls-port {{port}}\ntls-cert-file {cert:?}\ntls-key-file {key:?}\ntls-auth-clients no
         user default off\nuser hub on >r@ght ~agenthub:* +evalsha +script|load +get +mget +set +del +time"
    );
    let server = Server::redis(&settings).started().await;
    let connect = async |password: &str, ca: Option<PathBuf>| {
        let url = Some(format!("rediss://hub:{password}@{}", server.address));
        Routes::new(Redis::connect(&RedisConfig { url, ca }).await.unwrap())
    };
    let routes = connect("r%40ght", Some(ca.clone())).await;
    let _alive = keep_alive(&routes);
    routes.register(1, 1, route("a", 1, 1)).await;
    until("it is found", async || routes.find(&[(1, 1)]).await[0].is_some()).await;

    let untrusted = stranger.paths().into_iter().next();
    for (password, ca) in [("wrong", Some(ca)), ("r%40ght", untrusted), ("r%40ght", None)] {
        assert_eq!(connect(password, ca).await.find(&[(1, 1)]).await, [None]);
    }
}

#[tokio::test]
async fn mistakes_are_refused_at_start_without_showing_a_secret() {
    let server = Server::nats("");
    let (address, base) = (server.address, || server.nats_config());
    let pki = Pki::new();
    let [ca, cert, _] = pki.paths();
    let missing = Some(ca.with_file_name("missing"));
    for (config, expected) in [
        (NatsConfig { urls: vec![format!("nats://u:hunter2@{address}")], ..base() }, "no credentials"),
        (NatsConfig { urls: vec![format!("http://u:hunter2@{address}")], ..base() }, "nats://"),
        (NatsConfig { replicas: 0, ..base() }, "nats.replicas"),
        (NatsConfig { password: Some("hunter2".into()), ..base() }, "user with password"),
        (NatsConfig { cert: Some(cert), ..base() }, "go together"),
        (NatsConfig { ca: missing.clone(), ..base() }, "missing"),
        (NatsConfig { credentials_file: missing.clone(), ..base() }, "missing"),
    ] {
        let error = RunQueue::connect(&config).await.err().unwrap();
        assert!(
            error.to_string().contains(expected) && !format!("{error:?}").contains("hunter2"),
            "{error:?}"
        );
    }
    for (scheme, ca) in [("http", None), ("redis", Some(ca)), ("rediss", missing)] {
        let url = Some(format!("{scheme}://u:hunter2@{address}"));
        let error = Redis::connect(&RedisConfig { url, ca }).await.err().unwrap();
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
    }
    assert!(RunQueue::connect(&NatsConfig::default()).await.unwrap().is_none());
    assert!(Redis::connect(&RedisConfig::default()).await.unwrap().is_none());
}
