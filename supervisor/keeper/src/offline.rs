//! The hint for a command that could not reach the network, with the host that it was after.

use execgate_protocol::Hint;

/// What stands before the host in the complaints of common tools.
const LEADS: [&str; 9] = [
    "resolve host: ",
    "resolve host address ",
    "resolve hostname ",
    "EAI_AGAIN ",
    "host=",
    "UnknownHostException: ",
    "resolving ",
    "connect to ",
    "lookup ",
];

pub fn hint(complaint: &str, command: &str, has_door: bool) -> Hint {
    if has_door {
        let message =
            "The jail has no DNS and no route. Only a program that uses the proxy in $https_proxy gets out.";
        return Hint::new("no-network", message);
    }
    let hint = Hint::new(
        "no-network",
        "The jail has no network, only a loopback of its own. Ask for each host that is needed.",
    );
    Hint { right: Some(format!("--allow-host {}", host(complaint, command).unwrap_or("HOST"))), ..hint }
}

fn host_at(text: &str) -> Option<&str> {
    let text = text.trim_start_matches(['\'', '"', '‘']);
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !".-_:".contains(c)).unwrap_or(text.len());
    let host = text[..end].trim_end_matches([':', '.']);
    (host.contains('.') && !text[end..].starts_with('@')).then_some(host)
}

/// A URL is best, as it has the port too.
fn host<'a>(complaint: &'a str, command: &'a str) -> Option<&'a str> {
    let named = LEADS.iter().find_map(|lead| host_at(complaint.split_once(lead)?.1));
    let mut urls =
        [complaint, command].into_iter().flat_map(|text| text.split("://").skip(1)).filter_map(host_at);
    urls.find(|url| named.is_none_or(|named| url.split(':').next() == Some(named))).or(named)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_host_is_found_in_what_tools_say() {
        for (complaint, command, host) in [
            (
                "curl: (6) Could not resolve host: b.example",
                "curl http://a.example https://b.example:8443/x",
                Some("b.example:8443"),
            ),
            (
                "fatal: unable to access 'https://git.example/r/': Could not resolve host: git.example",
                "git pull",
                Some("git.example"),
            ),
            ("Error: getaddrinfo EAI_AGAIN npm.example", "npm i", Some("npm.example")),
            (
                "HTTPSConnectionPool(host='api.example', port=443): Temporary failure in name resolution",
                "./x",
                Some("api.example"),
            ),
            ("Temporary failure in name resolution", "pip install -i https://user.name@x.example a", None),
        ] {
            assert_eq!(super::host(complaint, command), host, "{complaint}");
        }
    }
}
