//! The keys and tokens that can be recognised without having been stored.

use crate::key_shapes::Shape::{self, Authorization, Field, Jwt, Letters, Pem, Token, UrlPassword};

pub struct Key {
    /// The name in the marker.
    pub kind: &'static str,
    pub prefixes: &'static [&'static str],
    /// What follows the prefix.
    pub shape: Shape,
    /// What the key would give to whoever reads it.
    #[cfg_attr(not(test), expect(dead_code, reason = "it is for the reader, and a test requires it"))]
    pub reason: &'static str,
}

const fn key(
    kind: &'static str,
    prefixes: &'static [&'static str],
    shape: Shape,
    reason: &'static str,
) -> Key {
    Key { kind, prefixes, shape, reason }
}

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    key("execgate-token", &["xg_"], Letters(48), "makes requests as a paired client"),

    key("aws-key-id", &["AKIA", "ASIA"], Token(16, ""), "names an AWS account, and is half of its credential"),
    key("aws-secret", &["aws_secret_access_key", "AWS_SECRET_ACCESS_KEY", "SecretAccessKey", "aws_session_token",
        "AWS_SESSION_TOKEN", "SessionToken"], Field(40), "signs AWS requests; only its label gives it away"),
    key("azure-key", &["AccountKey", "SharedAccessKey"], Field(40), "opens an Azure storage account or queue"),
    key("google-api-key", &["AIza"], Token(35, "-_"), "calls Google's APIs and models at the owner's cost"),
    key("google-token", &["ya29.", "GOCSPX-"], Token(28, "-_."), "acts as a Google user or OAuth application"),
    key("digitalocean-token", &["dop_v1_", "doo_v1_"], Token(64, ""), "controls a DigitalOcean account"),
    key("vault-token", &["hvs.", "hvb."], Token(24, "-_"), "reads further secrets from Vault"),

    key("github-token", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], Token(36, ""), "reads and pushes to repositories"),
    key("github-token", &["github_pat_"], Token(60, "_"), "reads and pushes to chosen repositories"),
    key("gitlab-token", &["glpat-", "glrt-", "gldt-"], Token(20, "-_."), "reaches GitLab projects and runners"),

    key("npm-token", &["npm_"], Token(36, ""), "publishes JavaScript packages"),
    key("npm-token", &["_authToken"], Field(20), "is a registry login in an .npmrc file"),
    key("pypi-token", &["pypi-AgE"], Token(50, "-_"), "publishes Python packages"),
    key("cargo-token", &["cio"], Token(32, ""), "publishes Rust crates"),
    key("rubygems-token", &["rubygems_"], Token(48, ""), "publishes Ruby gems"),
    key("docker-token", &["dckr_pat_"], Token(27, "-_"), "pushes container images"),

    key("anthropic-key", &["sk-ant-"], Token(32, "-_"), "calls models at the owner's cost"),
    key("openai-key", &["sk-proj-", "sk-svcacct-", "sk-admin-"], Token(32, "-_"), "calls models at the owner's cost"),
    key("openrouter-key", &["sk-or-v1-"], Token(32, ""), "calls models at the owner's cost"),
    key("api-key", &["sk-"], Token(32, ""), "is the form that many model providers share"),
    key("huggingface-token", &["hf_"], Token(34, ""), "reads and replaces private models"),
    key("groq-key", &["gsk_"], Token(48, ""), "calls models at the owner's cost"),
    key("xai-key", &["xai-"], Token(60, ""), "calls models at the owner's cost"),

    key("slack-token", &["xoxb-", "xoxp-", "xapp-"], Token(24, "-"), "reads and posts a team's messages"),
    key("stripe-key", &["sk_live_", "rk_live_", "whsec_"], Token(24, ""), "moves money or forges payment events"),
    key("sendgrid-key", &["SG."], Token(66, "-_."), "sends mail as the owner"),
    key("age-key", &["AGE-SECRET-KEY-1"], Token(58, ""), "decrypts files, often other secrets"),

    key("jwt", &["eyJ"], Jwt, "is a signed session that anyone can replay"),
    key("private-key", &["-----BEGIN "], Pem, "logs in, signs or decrypts as its owner"),
    key("url-password", &["://"], UrlPassword, "logs in to a database, proxy or remote"),
    key("authorization", &["Authorization", "authorization", "AUTHORIZATION"], Authorization,
        "is a credential of any kind, as verbose HTTP clients print it"),
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Settings, filter_all};

    #[test]
    fn every_token_has_a_reason_and_is_redacted_only_at_full_length() {
        let filter = |text: &str| {
            let settings = Settings { keys: true, ..Settings::default() };
            String::from_utf8(filter_all(&Default::default(), settings, text.as_bytes())).unwrap()
        };
        for key in KEYS {
            assert!(!key.reason.is_empty());
            for prefix in key.prefixes {
                let (start, kept, digits, length) = match key.shape {
                    Token(length, _) => (prefix.to_string(), String::new(), "q7ZK2m9XbT4w", length),
                    Letters(length) => (prefix.to_string(), String::new(), "qzkmxbtwaf", length),
                    Field(length) => (format!("{prefix} = "), format!("{prefix} = "), "q7ZK2m9X/T4w", length),
                    _ => continue,
                };
                let text =
                    |length| format!("a {start}{} b", String::from_iter(digits.chars().cycle().take(length)));
                assert_eq!(filter(&text(length)), format!("a {kept}[redacted:{}] b", key.kind));
                assert_eq!(filter(&text(length - 1)), text(length - 1));
            }
        }
    }
}
