//! A loopback proxy that lets one test lose a service which other tests are using.

use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::RUNTIME;

pub struct Proxy {
    /// The service's URL, leading through the proxy.
    pub url: String,
    is_up: watch::Sender<bool>,
}

impl Proxy {
    pub fn to(url: &str) -> Self {
        let mut url = reqwest::Url::parse(url).unwrap();
        let upstream = format!("127.0.0.1:{}", url.port().unwrap());
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let (is_up, state) = watch::channel(true);
        RUNTIME.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (upstream, mut state) = (upstream.clone(), state.clone());
                tokio::spawn(async move {
                    let mut server = TcpStream::connect(upstream).await.unwrap();
                    client.set_nodelay(true).and(server.set_nodelay(true)).ok();
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|is_up| !is_up) => {}
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                    }
                });
            }
        });
        Self { url: url.into(), is_up }
    }

    /// Drops every connection, and each new one at once.
    pub fn cut(&self) {
        self.is_up.send_replace(false);
    }

    pub fn restore(&self) {
        self.is_up.send_replace(true);
    }
}
