//! Both sides of an opened tunnel: a certificate for the jail, and the check of the host's own.

use std::io;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::Host;

const HTTP_1: &[u8] = b"http/1.1";

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small and simple to build")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// Its key is only ever in this process's memory.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "execgate egress proxy");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        CertifiedIssuer::self_signed(params, KeyPair::generate()?).map(Self)
    }

    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    fn issue(&self, host: &Host) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), rcgen::Error> {
        let mut params = CertificateParams::new([bare(host)])?;
        params.distinguished_name.push(DnType::CommonName, "execgate tunnel");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.0)?.into(), PrivateKeyDer::Pkcs8(key.serialize_der().into())))
    }

    pub fn acceptor(&self, host: &Host) -> io::Result<TlsAcceptor> {
        let (leaf, key) = self.issue(host).map_err(io::Error::other)?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![leaf], key))
            .map_err(io::Error::other)?;
        config.alpn_protocols = vec![HTTP_1.into()];
        Ok(Arc::new(config).into())
    }
}

/// Trusts those of the PEM `roots` that can be read, and nothing else.
pub fn connector(roots: &[u8]) -> TlsConnector {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(CertificateDer::pem_slice_iter(roots).flatten());
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring has ciphers for the default versions")
        .with_root_certificates(store)
        .with_no_client_auth();
    config.alpn_protocols = vec![HTTP_1.into()];
    Arc::new(config).into()
}

pub fn server_name(host: &Host) -> io::Result<ServerName<'static>> {
    bare(host).try_into().map_err(io::Error::other)
}

fn bare(host: &Host) -> String {
    match host {
        Host::Name(name) => name.clone(),
        Host::Address(address) => address.to_string(),
    }
}
