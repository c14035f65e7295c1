//! Which servers' certificates are trusted: the system's, the public ones, and the user's bundle.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use super::failure::{Attempt, Failure};

/// `bundle` is a file of certificates, or a folder of those.
pub fn config(bundle: Option<&str>) -> Attempt<ClientConfig> {
    // A provider that the program has chosen serves us too. ring lacks only post-quantum key
    // exchange, and builds in a fraction of AWS-LC's time.
    #[allow(deprecated)]
    let provider = CryptoProvider::get_default()
        .cloned()
        .unwrap_or_else(|| rustls::crypto::ring::default_provider().into());
    let unusable = |cause: &dyn std::fmt::Display| match bundle {
        Some(path) => {
            Failure::invalid(format_args!("the certificates in {path} can't be read: {cause}"))
        }
        None => Failure::invalid(format_args!("TLS can't be set up: {cause}")),
    };
    let own = bundle
        .map(|path| read_bundle(Path::new(path)))
        .transpose()
        .map_err(|cause| unusable(&cause))?;
    let own = own.unwrap_or_default();
    // Slim containers have no certificates of their own.
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().chain(&own).cloned();
    let usual = rustls_platform_verifier::Verifier::new_with_extra_roots(roots, provider.clone());
    let verifier = Verifier { usual: usual.map_err(|cause| unusable(&cause))?, own };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|cause| unusable(&cause))?.dangerous();
    let mut config =
        builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(config)
}

fn read_bundle(path: &Path) -> std::io::Result<Vec<CertificateDer<'static>>> {
    if !path.is_dir() {
        return CertificateDer::pem_slice_iter(&fs::read(path)?)
            .collect::<Result<_, _>>()
            .map_err(std::io::Error::other);
    }
    // As in OpenSSL's folders, other files may lie among them.
    let files =
        fs::read_dir(path)?.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
    Ok(files.flat_map(|file| read_bundle(&file).unwrap_or_default()).collect())
}

#[derive(Debug)]
struct Verifier {
    usual: rustls_platform_verifier::Verifier,
    own: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    /// `openssl req -x509` marks a self-signed certificate as an authority's, and webpki lets no
    /// server use one of those. OpenSSL does, if that very certificate is trusted, and so do we.
    /// webpki has checked its dates by then.
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(server, intermediates, name, ocsp, now) {
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
                    && self.own.iter().any(|own| own.as_ref() == server.as_ref()) =>
            {
                verify_server_name(&ParsedCertificate::try_from(server)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
