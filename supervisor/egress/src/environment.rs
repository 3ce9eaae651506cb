//! The variables that lead a jail's programs to the proxy.

/// A CommonJS file for `node --require`, which leads `fetch`, `http` and `https` to the proxy.
pub const NODE_PRELOAD: &str = include_str!("preload.cjs");

/// The jail's own loopback.
const NO_PROXY: &str = "localhost,127.0.0.1,::1,0.0.0.0";

const TRUST_VARIABLES: [&str; 12] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "HTTPLIB2_CA_CERTS",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// `node_preload` and `trust_bundle` are paths in the jail. Most programs trust the bundle alone, so it holds
/// the system's roots as well as the proxy's certificate.
pub fn variables(proxy_port: u16, node_preload: &str, trust_bundle: Option<&str>) -> Vec<(String, String)> {
    let url = format!("http://127.0.0.1:{proxy_port}");
    let mut variables = Vec::new();
    let mut set = |name: &str, value: &str| variables.push((name.to_owned(), value.to_owned()));
    // A SOCKS URL in all_proxy stops Python programs that lack a SOCKS package.
    for (name, value) in
        [("http_proxy", &*url), ("https_proxy", &url), ("all_proxy", &url), ("no_proxy", NO_PROXY)]
    {
        set(name, value);
        set(&name.to_ascii_uppercase(), value);
    }
    // Java spares the loopback by itself. Maven heeds these only when it is told to.
    let java =
        ["http", "https"].map(|it| format!("-D{it}.proxyHost=127.0.0.1 -D{it}.proxyPort={proxy_port}"));
    set("JAVA_TOOL_OPTIONS", &format!("{} -Daether.connector.http.useSystemProperties=true", java.join(" ")));
    set("NODE_OPTIONS", &format!("--require {}", quote_for_node(node_preload)));
    if let Some(bundle) = trust_bundle {
        TRUST_VARIABLES.into_iter().for_each(|name| set(name, bundle));
    }
    variables
}

fn quote_for_node(path: &str) -> String {
    match path.contains([' ', '"']) {
        true => format!("\"{}\"", path.replace('\\', r"\\").replace('"', "\\\"")),
        false => path.into(),
    }
}
