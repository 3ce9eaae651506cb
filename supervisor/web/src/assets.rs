//! The page's files. They are the same for everyone, and hold no data.

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($name:literal, $kind:expr) => {
        (concat!("/", $name), $kind, include_str!(concat!("../assets/", $name)))
    };
}

/// Each one's path, media type and content.
pub const ASSETS: &[(&str, &str, &str)] = &[
    ("/", HTML, include_str!("../assets/index.html")),
    asset!("icon.svg", "image/svg+xml"),
    asset!("base.css", CSS),
    asset!("pages.css", CSS),
    asset!("api.js", SCRIPT),
    asset!("cards.js", SCRIPT),
    asset!("changes.js", SCRIPT),
    asset!("diff.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("jobs.js", SCRIPT),
    asset!("ledger.js", SCRIPT),
    asset!("lists.js", SCRIPT),
    asset!("main.js", SCRIPT),
    asset!("notifications.js", SCRIPT),
    asset!("steady.js", SCRIPT),
];
