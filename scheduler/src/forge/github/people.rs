//! Signing in with GitHub through the App: who a person is, and which repositories they can read and write.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, anyhow};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet, EndpointSet, HttpRequest,
    HttpResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, TokenResponse as _, TokenUrl, basic::BasicClient,
};
use secrecy::{ExposeSecret as _, SecretString};

use super::{
    GitHub,
    api::{self, Api},
    lock,
    models::{self, Installation, Installations, Repositories},
};
use crate::{
    config::{canonical_name, is_same_login},
    view::Person,
};

pub const CALLBACK_PATH: &str = "/sign-in/github/callback";

pub struct SignIn {
    github: Arc<GitHub>,
    client: BasicClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>,
    pub(crate) client_secret: SecretString,
    operators: Vec<String>,
}

/// A sign-in that has been sent to GitHub. The browser keeps the state and the verifier until it is back.
pub struct Begun {
    pub url: String,
    pub state: String,
    pub verifier: String,
}

/// GitHub as one person sees it. These requests count against that person's limit, and not against the App's.
pub struct AsPerson(Api);

impl SignIn {
    /// None if the configuration does not ask for it.
    pub fn new(github: &Arc<GitHub>) -> anyhow::Result<Option<Arc<Self>>> {
        let Some(config) = &github.config.sign_in else { return Ok(None) };
        let client_secret = config.client_secret.read().context("signing in with GitHub has no client secret")?;
        let client = BasicClient::new(ClientId::new(config.client_id.clone()))
            .set_client_secret(ClientSecret::new(client_secret.expose_secret().to_owned()))
            .set_auth_type(AuthType::RequestBody)
            .set_auth_uri(AuthUrl::new(github.url_of("login/oauth/authorize"))?)
            .set_token_uri(TokenUrl::new(github.url_of("login/oauth/access_token"))?)
            .set_redirect_uri(RedirectUrl::new(config.public_url.with_path(CALLBACK_PATH))?);
        Ok(Some(Arc::new(Self { github: github.clone(), client, client_secret, operators: config.operators.clone() })))
    }

    pub(crate) fn is_behind_https(&self) -> bool {
        self.client.redirect_uri().is_some_and(|url| url.url().scheme() == "https")
    }

    pub(crate) fn begin(&self) -> Begun {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state) = self.client.authorize_url(CsrfToken::new_random).set_pkce_challenge(challenge).url();
        Begun { url: url.into(), state: state.into_secret(), verifier: verifier.into_secret() }
    }

    /// Exchanges the code for the person's token, and tells how long that lasts.
    pub(crate) async fn finish(
        &self,
        code: String,
        verifier: String,
    ) -> anyhow::Result<(SecretString, Option<Duration>)> {
        let http = self.github.http.clone();
        let send = move |request: HttpRequest| {
            let http = http.clone();
            async move {
                let response = http.execute(request.try_into()?).await?;
                let mut reply = HttpResponse::default();
                (*reply.status_mut(), *reply.headers_mut()) = (response.status(), response.headers().clone());
                *reply.body_mut() = response.bytes().await?.into();
                reqwest::Result::Ok(reply)
            }
        };
        let exchange = self.client.exchange_code(AuthorizationCode::new(code));
        let granted = exchange.set_pkce_verifier(PkceCodeVerifier::new(verifier)).request_async(&send).await;
        // GitHub refuses with a 200, and the library's error would repeat the body.
        let granted = granted.map_err(|_| {
            anyhow!("GitHub did not confirm the sign-in; try again, and then have the operator check the client secret")
        })?;
        Ok((granted.access_token().secret().as_str().into(), granted.expires_in()))
    }

    pub(crate) fn as_person(&self, token: &SecretString) -> anyhow::Result<AsPerson> {
        let GitHub { http, config, .. } = &*self.github;
        Api::connect(http, &config.api_url, None, |api| api.personal_token(token.expose_secret())).map(AsPerson)
    }

    /// Whether what GitHub said of a person at that time must be asked again.
    pub(crate) fn is_outdated(&self, read_at: Instant) -> bool {
        read_at.elapsed() >= self.github.config.sweep.min(Duration::from_mins(5))
            || lock(&self.github.public_repos).1.is_some_and(|changed_at| changed_at >= read_at)
    }

    /// None if the token has expired, or the person has withdrawn it.
    pub(crate) async fn person(&self, AsPerson(api): &AsPerson) -> anyhow::Result<Option<Person>> {
        let models::User { id, login, .. } = match api.get::<models::User>("/user").await {
            Err(error) if api::has_status(&error, &[401]) => return Ok(None),
            user => user?,
        };
        // GitHub lists only the repositories that a person was given access to.
        let mut readable =
            Vec::from_iter(lock(&self.github.public_repos).0.iter().map(|repo| (repo.id, repo.name.clone(), false)));
        for Installation { id } in api.list("/user/installations", |page: Installations| page.installations).await? {
            let route = format!("/user/installations/{id}/repositories");
            match api.list(&route, |page: Repositories| page.repositories).await {
                // The installation is suspended, or its organisation asks for a single sign-on that the person lacks.
                Err(error) if api::has_status(&error, &[403, 404]) => {}
                repos => readable.extend(
                    repos?
                        .into_iter()
                        .map(|repo| (repo.id, repo.full_name, repo.permissions.is_some_and(|own| own.push))),
                ),
            }
        }
        let is_operator = self.operators.iter().any(|operator| is_same_login(operator, &login));
        let mut person = Person { id, login, is_operator, ..Person::default() };
        for (id, name, may_write) in readable {
            person.by_id.insert(id, may_write);
            person
                .by_url
                .extend(self.github.url_prefixes().map(|prefix| (canonical_name(&(prefix + &name)), may_write)));
        }
        Ok(Some(person))
    }
}
