//! A TLS proxy on loopback, as an operator puts one before the pages. It adds no header.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject as _},
    },
};

use crate::RUNTIME;

pub struct TlsProxy {
    pub url: String,
    upstream: Arc<Mutex<String>>,
}

impl TlsProxy {
    pub fn start() -> Self {
        let request =
            "req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -x509 -days 2 -subj /CN=localhost -keyout -";
        let pem = Command::new("openssl").args(request.split(' ')).output().unwrap().stdout;
        let (certificate, key) =
            (CertificateDer::from_pem_slice(&pem).unwrap(), PrivateKeyDer::from_pem_slice(&pem).unwrap());
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)
            .unwrap();
        let (acceptor, listener) =
            (TlsAcceptor::from(Arc::new(config)), RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap());
        let proxy = Self { url: format!("https://{}", listener.local_addr().unwrap()), upstream: Arc::default() };
        let upstream = proxy.upstream.clone();
        RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (accepted, upstream) = (acceptor.accept(client), upstream.lock().unwrap().clone());
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut accepted.await?, &mut TcpStream::connect(upstream).await?).await
                });
            }
        });
        proxy
    }

    pub fn lead_to(&self, url: &str) {
        *self.upstream.lock().unwrap() = url.trim_start_matches("http://").to_owned();
    }
}
