//! Asks for pages and sends forms as a browser would, but follows no redirect and can forge any header.

use std::collections::BTreeMap;

use reqwest::{blocking::RequestBuilder, header::HeaderMap, redirect::Policy};

use crate::World;

#[derive(Clone)]
pub struct Visit {
    url: String,
    http: reqwest::blocking::Client,
    pub cookies: BTreeMap<String, String>,
    pub headers: Vec<(&'static str, &'static str)>,
}

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    /// With each run of white space as one space, as it would be shown.
    pub text: String,
    headers: HeaderMap,
}

impl Visit {
    pub fn new(world: &World) -> Self {
        Self::at(&world.url)
    }

    pub fn at(url: &str) -> Self {
        let http = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none());
        Self { url: url.to_owned(), http: http.build().unwrap(), cookies: BTreeMap::new(), headers: Vec::new() }
    }

    #[track_caller]
    pub fn signed_in(world: &World, role: &str) -> Self {
        let mut visit = Self::new(world);
        assert_eq!(visit.sign_in(&format!("{role}-secret"), "/").code, 303);
        visit
    }

    pub fn sign_in(&mut self, token: &str, next: &str) -> Answer {
        self.get("/sign-in");
        self.post("/sign-in", &[("token", token), ("next", next)])
    }

    pub fn get(&mut self, path: &str) -> Answer {
        self.send(self.http.get(format!("{}{path}", self.url)))
    }

    pub fn post(&mut self, path: &str, fields: &[(&str, &str)]) -> Answer {
        let encoded = reqwest::Url::parse_with_params("http://form.invalid", fields).unwrap();
        self.send(
            self.http
                .post(format!("{}{path}", self.url))
                .header("content-type", "application/x-www-form-urlencoded")
                .body(encoded.query().unwrap_or_default().to_owned()),
        )
    }

    /// The hidden field that ties a form to this sign-in.
    pub fn csrf(&mut self) -> String {
        self.get("/").between("name=\"csrf\" value=\"", "\"").remove(0)
    }

    /// Posts with that field, and with what the page at `path` says that it shows now.
    pub fn submit(&mut self, path: &str, fields: &[(&str, &str)]) -> Answer {
        let csrf = self.csrf();
        let page = self.get(if path.starts_with("/pools") { "/" } else { path });
        let shown = page.between("name=\"shown\" value=\"", "\"").into_iter().next();
        let shown = shown.unwrap_or_else(|| {
            if path.starts_with("/pools") { String::new() } else { format!("{0:040} {0:040} 999 999 999", 0) }
        });
        self.post(path, &[fields, &[("csrf", &csrf), ("shown", &shown)]].concat())
    }

    fn send(&mut self, request: RequestBuilder) -> Answer {
        let cookies = Vec::from_iter(self.cookies.iter().map(|(name, value)| format!("{name}={value}"))).join("; ");
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response = request.header("cookie", cookies).send().unwrap();
        let (code, headers) = (response.status().as_u16(), response.headers().clone());
        let text = Vec::from_iter(response.text().unwrap().split_whitespace()).join(" ");
        let answer = Answer { code, headers, text };
        let cookie = answer.header("set-cookie").split(';').next().and_then(|pair| pair.split_once('='));
        self.cookies.extend(cookie.map(|(name, value)| (name.to_owned(), value.to_owned())));
        answer
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// What stands between each `start` and the next `end`.
    pub fn between(&self, start: &str, end: &str) -> Vec<String> {
        self.text.split(start).skip(1).map(|rest| rest.split_once(end).unwrap().0.to_owned()).collect()
    }

    #[track_caller]
    pub fn says(self, code: u16, phrases: &[&str]) -> Self {
        assert_eq!(self.code, code, "{}", self.text);
        for phrase in phrases {
            assert!(self.text.contains(phrase), "{phrase:?} is not in: {}", self.text);
        }
        self
    }
}
