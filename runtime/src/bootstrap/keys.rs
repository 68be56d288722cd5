//! Turns a job's secret into proofs and certificates.
//!
//! Every rank derives the same certificate authority from the secret, and signs a fresh key of
//! its own with it. So mutual TLS needs no files and no set-up.

use std::sync::Arc;

use quinn_proto::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ring::hmac;
use rustls::crypto::ring::{cipher_suite, kx_group};
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;

use crate::error::{self, Result};

/// What comes before the seed in an Ed25519 private key (RFC 8410).
const ED25519_PKCS8: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Clone)]
pub(crate) struct Keys(hmac::Key);

pub(crate) struct Tls {
    pub client: Arc<QuicClientConfig>,
    pub server: Arc<QuicServerConfig>,
}

type Gate = Box<dyn Fn(&str) -> bool + Send + Sync>;

struct Guarded {
    certificate: Arc<CertifiedKey>,
    answers_to: Gate,
}

impl ResolvesServerCert for Guarded {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        (self.answers_to)(hello.server_name()?).then(|| self.certificate.clone())
    }
}

impl std::fmt::Debug for Guarded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Guarded").finish_non_exhaustive()
    }
}

/// Returns random text for use as a job's secret.
pub fn random_secret() -> String {
    format!("{:032x}", u128::from_le_bytes(crate::random::bytes()))
}

impl Keys {
    pub(crate) fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// Derives keys from a secret that may be guessable. Each guess then costs 19 MiB and some tens
    /// of milliseconds, and is valid for only one `salt`.
    pub(crate) fn stretched(secret: &[u8], salt: &[u8]) -> Self {
        // They are part of the protocol, so they must not follow the crate's defaults.
        let costs = argon2::Params::new(19 << 10, 2, 1, None).expect("they are in range");
        let (mut memory, mut key) = (vec![argon2::Block::new(); costs.block_count()], [0; 32]);
        let [secret, salt] = [secret, salt].map(|text| Self::new(text).derive("stretch", b""));
        argon2::Argon2::new(argon2::Algorithm::Argon2id, argon2::Version::V0x13, costs)
            .hash_password_into_with_memory(&secret, &salt, &mut key, &mut memory)
            .expect("the lengths are in range");
        Self::new(&key)
    }

    /// Returns bytes that only holders of the secret can compute. They differ for each purpose and
    /// subject.
    pub(crate) fn derive(&self, purpose: &str, subject: &[u8]) -> [u8; 32] {
        hmac::sign(&self.0, &[purpose.as_bytes(), b"\0", subject].concat())
            .as_ref()
            .try_into()
            .expect("SHA-256")
    }

    /// Checks, in constant time, that `proof` is what [`Self::derive`] returns.
    pub(crate) fn verify(&self, purpose: &str, subject: &[u8], proof: &[u8]) -> bool {
        hmac::verify(&self.0, &[purpose.as_bytes(), b"\0", subject].concat(), proof).is_ok()
    }

    /// Derives keys for one use of the secret. They are not valid for any other use.
    pub(crate) fn narrow(&self, purpose: &str, subject: &[u8]) -> Self {
        Self::new(&self.derive(purpose, subject))
    }

    /// Configures TLS 1.3 for a rank called `name`, which accepts only peers with the same keys.
    /// The rank shows its certificate only to a caller that asks for a server name which
    /// `answers_to` accepts.
    pub(crate) fn tls(
        &self,
        name: &str,
        answers_to: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Result<Tls> {
        self.configs(name, Box::new(answers_to))
            .and_then(|(client, server)| {
                Ok(Tls {
                    client: Arc::new(client.try_into()?),
                    server: Arc::new(server.try_into()?),
                })
            })
            .map_err(|cause| error::join(format!("cannot make the job's keys: {cause}")))
    }

    fn configs(
        &self,
        name: &str,
        answers_to: Gate,
    ) -> Result<(rustls::ClientConfig, rustls::ServerConfig), Box<dyn std::error::Error>> {
        let seed =
            PrivatePkcs8KeyDer::from([ED25519_PKCS8, &self.derive("authority", b"")].concat());
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.distinguished_name.push(DnType::CommonName, "rankwire job");
        let authority = CertifiedIssuer::self_signed(
            authority,
            KeyPair::from_pkcs8_der_and_sign_algo(&seed, &rcgen::PKCS_ED25519)?,
        )?;
        let key = KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
        let mut own = CertificateParams::new([name.to_owned()])?;
        // The certificate is valid from 1970 until 4096, so a wrong clock does no harm.
        own.not_before = rcgen::date_time_ymd(1970, 1, 1);
        let chain = vec![own.signed_by(&key, &authority)?.der().clone()];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let mut roots = rustls::RootCertStore::empty();
        roots.add(authority.der().clone())?;
        let roots = Arc::new(roots);

        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with only a C compiler"
        )]
        let mut provider = rustls::crypto::ring::default_provider();
        provider.cipher_suites = vec![cipher_suite::TLS13_AES_128_GCM_SHA256];
        provider.kx_groups = vec![kx_group::X25519];
        let provider = Arc::new(provider);
        let mut client = rustls::ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots.clone())
            .with_client_auth_cert(chain.clone(), key.clone_key())?;
        client.resumption = rustls::client::Resumption::disabled();
        let certificate = Arc::new(CertifiedKey::from_der(chain, key, &provider)?);
        let mut server = rustls::ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(roots, provider).build()?,
            )
            .with_cert_resolver(Arc::new(Guarded { certificate, answers_to }));
        server.send_tls13_tickets = 0;
        (client.alpn_protocols, server.alpn_protocols) =
            (vec![b"rankwire".to_vec()], vec![b"rankwire".to_vec()]);
        Ok((client, server))
    }
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::UnixTime;
    use rustls::time_provider::TimeProvider;
    use rustls::{CipherSuite, ClientConnection, Connection, NamedGroup, ServerConnection};

    use super::*;

    #[derive(Debug)]
    struct Clock(u64);

    impl TimeProvider for Clock {
        fn current_time(&self) -> Option<UnixTime> {
            Some(UnixTime::since_unix_epoch(std::time::Duration::from_secs(self.0)))
        }
    }

    #[test]
    fn a_handshake_uses_x25519_and_aes_whatever_the_clock_says() {
        for seconds in [0, 1 << 35] {
            let (mut client, mut server) =
                Keys::new(b"secret").configs("a.rankwire", Box::new(|_| true)).unwrap();
            (client.time_provider, server.time_provider) =
                (Arc::new(Clock(seconds)), Arc::new(Clock(seconds)));
            let name = "a.rankwire".try_into().unwrap();
            let mut sides: [Connection; 2] = [
                ClientConnection::new(Arc::new(client), name).unwrap().into(),
                ServerConnection::new(Arc::new(server)).unwrap().into(),
            ];
            while sides.iter().any(|side| side.is_handshaking()) {
                let mut bytes = Vec::new();
                sides[0].write_tls(&mut bytes).unwrap();
                sides[1].read_tls(&mut &bytes[..]).unwrap();
                sides[1].process_new_packets().unwrap();
                sides.reverse();
            }
            for side in sides {
                assert_eq!(
                    side.negotiated_key_exchange_group().unwrap().name(),
                    NamedGroup::X25519
                );
                let suite = side.negotiated_cipher_suite().unwrap().suite();
                assert_eq!(suite, CipherSuite::TLS13_AES_128_GCM_SHA256);
            }
        }
    }
}
