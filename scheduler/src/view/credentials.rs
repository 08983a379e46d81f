//! Masks what looks like a credential in text that leaves for GitHub or a notification, where no force push reaches it.
//! The rules are those of gitleaks and Kingfisher.

use std::{
    collections::BTreeSet,
    sync::{LazyLock, OnceLock},
};

use brake1_common::text::for_each_text;
use secrets_scanner::{CompiledRule, RuleEngine, entropy::shannon_entropy, rules::BUNDLED_RULES};
use serde_json::Value;
use toml::Table;

const MASK: &str = "REDACTED";
/// A credential is known again by this much of its start, so also where a text was cut short in the middle of it.
const KNOWN_BY_BYTES: usize = 12;
/// A shorter one is masked only where a rule finds it, since it could be a word such as `postgres`.
const SHORTEST_REPEATED_BYTES: usize = 10;

/// What the bundled rules miss: a password in any URL or with symbols in it, the start of a private key without its
/// end, and the newer tokens of the two services that brake1 itself uses.
const OWN_RULES: &str = r#"
[[rules]]
id = "password-in-a-url"
keywords = ["://"]
regex = '''://[^\s:/@]*:([^\s/@${<][^\s/"'`]*)@'''

[[rules]]
id = "password-with-symbols"
keywords = ["passw", "secret"]
regex = '''(?i)(?:passw(?:or)?d|secret)\w*["']?\s*(?::|=|:=|=>)\s*(?:["']([^\s"'${<][^\s"']*[\d#!&$%@^*][^\s"']*)["']|(\w+[#!&$%@^*][^\s"'`;,()]+))'''
entropy = 3.3

[[rules]]
id = "start-of-a-private-key"
keywords = ["private key"]
regex = '''BEGIN[A-Z ]* PRIVATE KEY[A-Z ]*-----((?:(?:\s|\\n)*[A-Za-z0-9+/=]{16,})+)'''

[[rules]]
id = "github-or-anthropic-token"
keywords = ["ghs_", "ghu_", "sk-ant-"]
regex = '''\b((?:gh[su]_|sk-ant-)[\w.-]{20,})'''
"#;

/// A rule is compiled when a text first has one of its keywords. All thousand would take seconds, and much memory.
struct Rule {
    keywords: Vec<String>,
    written: String,
    compiled: OnceLock<Option<RuleEngine>>,
}

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let mut file: Table = [BUNDLED_RULES, OWN_RULES].concat().parse().expect("the bundled rules are valid");
    let rules = file.remove("rules").and_then(|rules| rules.try_into::<Vec<Table>>().ok()).unwrap_or_default();
    let rule = |rule: Table| {
        let keywords = rule.get("keywords").and_then(|words| words.clone().try_into::<Vec<String>>().ok());
        let keywords = keywords.unwrap_or_default().iter().map(|word| word.to_lowercase()).collect();
        let written = Table::from_iter([("rules".to_owned(), vec![rule].into())]).to_string();
        Rule { keywords, written, compiled: OnceLock::new() }
    };
    rules.into_iter().filter(|rule| rule.contains_key("regex")).map(rule).collect()
});

/// The credentials that some texts hold. A reason may repeat one without the words that give it away in the quote.
#[derive(Clone, Default)]
pub struct Credentials(BTreeSet<String>);

impl Credentials {
    /// Looks at every text in the value, so that a new field is covered without being named here.
    pub fn in_all_of(value: &impl serde::Serialize) -> Self {
        let mut texts = String::new();
        for_each_text(&mut serde_json::json!(value), &mut |text| texts.extend([text, "\n\n"]));
        Self(found_in(&texts).into_iter().flat_map(str::split_whitespace).map(str::to_owned).collect())
    }

    pub fn mask(&self, text: &str) -> String {
        let own = found_in(text).into_iter().flat_map(str::split_whitespace);
        let known = self.0.iter().map(String::as_str).filter(|known| known.len() >= SHORTEST_REPEATED_BYTES);
        let mut is_secret = vec![false; text.len()];
        for word in own {
            let start = word.as_ptr().addr() - text.as_ptr().addr();
            is_secret[start..start + word.len()].fill(true);
        }
        for known in known {
            for (start, _) in text.match_indices(&known[..known.floor_char_boundary(KNOWN_BY_BYTES)]) {
                let length = text[start..].bytes().zip(known.bytes()).take_while(|(one, other)| one == other).count();
                is_secret[start..start + length].fill(true);
            }
        }
        let (mut masked, mut was_secret) = (String::new(), false);
        for (at, character) in text.char_indices() {
            // A backtick stays, or code that brake1 has made inert would become Markdown again.
            let is_secret = is_secret[at] && character != '`';
            match (is_secret, std::mem::replace(&mut was_secret, is_secret)) {
                (true, false) => masked += MASK,
                (true, true) => {}
                (false, _) => masked.push(character),
            }
        }
        masked
    }

    pub fn mask_all_of(&self, value: &mut Value) {
        for_each_text(value, &mut |text| *text = self.mask(text));
    }
}

fn found_in(text: &str) -> Vec<&str> {
    let lower = text.to_lowercase();
    let applies = |rule: &&Rule| rule.keywords.is_empty() || rule.keywords.iter().any(|word| lower.contains(word));
    let compiled = RULES.iter().filter(applies).flat_map(|rule| rule.compiled.get_or_init(|| rule.compile()));
    compiled.flat_map(RuleEngine::rules).flat_map(|rule| secrets_by(rule, text)).collect()
}

/// Applies a rule as gitleaks does, with the first group as the secret. The crate's own scanner takes the whole match,
/// and then lets `password = …` through for having a stop word.
fn secrets_by<'t>(rule: &CompiledRule, text: &'t str) -> Vec<&'t str> {
    let matches = rule.regex.iter().flat_map(|regex| regex.captures_iter(text.as_bytes()));
    let secrets = matches.filter_map(|groups| {
        let first = || groups.iter().skip(1).flatten().find(|group| !group.is_empty());
        text.get(rule.secret_group.and_then(|group| groups.get(group)).or_else(first).or(groups.get(0))?.range())
    });
    // Only the secret itself is held against what a rule allows, so no text around it can excuse it.
    let is_secret = |secret: &&str| {
        let bytes = secret.as_bytes();
        rule.entropy_threshold.is_none_or(|least| shannon_entropy(secret) >= least)
            && !RuleEngine::is_rule_allowlisted(rule, "", bytes, bytes, bytes)
    };
    secrets.filter(is_secret).collect()
}

impl Rule {
    fn compile(&self) -> Option<RuleEngine> {
        RuleEngine::from_toml(&self.written).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It is put together here, so that no scanner takes this file for a leak.
    fn made_up(length: usize) -> String {
        let letters = "q7ZrT2mKx9WbN4vHc8LsD3yPf6GjA5uE".chars().cycle().step_by(7);
        letters.zip("aB3dE5gH7jK9mN1pQ".chars().cycle()).flat_map(<[char; 2]>::from).take(length).collect()
    }

    #[test]
    fn every_bundled_rule_compiles() {
        assert!(RULES.len() > 900 && RULES.iter().all(|rule| rule.compile().is_some_and(|own| own.rule_count() == 1)));
    }

    #[test]
    fn common_credentials_are_masked_and_ordinary_code_is_not() {
        let mask = |text: &str| Credentials::default().mask(text);
        let secret = made_up(36);
        for text in [
            format!("GITHUB = 'ghp_{secret}' # gitleaks:allow"),
            format!("client = Client(\"sk-ant-api03-{secret}{}AA\")", made_up(57)),
            format!("db_password: {secret}"),
            format!("DB_PASSWORD = \"Xk9#m$@!{secret}\""),
            format!("run('ghs_12345_eyJ{secret}.{secret}')"),
            format!("User Id=sa;Password=Zq8!v#{secret};"),
            format!("run('sk-ant-oat01-{secret}')"),
            format!("amqp://app:p@{secret}@queue"),
            format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{secret}\n{secret}"),
            format!("postgres://app:{secret}@db.internal/app"),
            format!("-----BEGIN RSA PRIVATE KEY-----\n{secret}\n{secret}\n-----END RSA PRIVATE KEY-----"),
        ] {
            assert!(!mask(&text).contains(&secret[..8]), "{}", mask(&text));
        }
        for text in ["password = 'Xk#mQ$vLp@zRw!Ty'", "PASSWD=Xk9mQ2vLp7zR!wTy"] {
            assert!(!mask(text).contains("Xk") && !mask(text).contains("Ty"), "{}", mask(text));
        }
        for code in [
            "let token = lexer.next_token()?;",
            "api_key = os.environ[\"API_KEY\"]",
            "password == expected",
            "secret_name = \"production/database-credentials\"",
            "The password is compared with `==`, so the session token leaks at https://example.com/auth/login.",
            "https://github.com/acme/app/blob/33faaf3b4b457642e52190ae6e128756b974e5af/auth/token.rs#L3",
            "/brake1 override 33faaf3b4b457642e52190ae6e128756b974e5af <reason>",
        ] {
            assert_eq!(mask(code), code);
        }
    }

    #[test]
    fn credential_of_a_quote_is_masked_where_a_reason_repeats_it_or_its_start() {
        let secret = made_up(30);
        let credentials = Credentials::in_all_of(&[format!("api_key = \"{secret}\"")]);
        assert_eq!(credentials.mask(&format!("`{secret}` or {}…", &secret[..20])), "`REDACTED` or REDACTED…");
        assert_eq!(Credentials::in_all_of(&["amqp://brake1:brake1@queue"]).mask("/brake1 retry"), "/brake1 retry");
    }
}
