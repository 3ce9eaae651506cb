//! No script hides the command that follows it, and quoted text stays text.

#![no_main]

use execgate_fuzz::{has_label, screen};
use execgate_protocol::Class;
use execgate_screen::Source;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data).into_owned();
    screen(Source::Argv(text.split(' ').map(String::from).collect()));
    let Some(verdict) = screen(Source::Shell(text.clone())) else { return };
    if has_label(&verdict, "unparsed") {
        return assert!(verdict.class() >= Class::Danger);
    }

    // An open here-document takes the rest as its text.
    if !text.replace("\\\n", "").contains("<<")
        && let Some(longer) = screen(Source::Shell(format!("{text}\n\n/sbin/poweroff")))
    {
        assert!(has_label(&longer, "power-control") || has_label(&longer, "unparsed"), "{longer:?}");
    }

    let quoted = screen(Source::Shell(format!("echo - '{}'", text.replace('\'', r"'\''")))).unwrap();
    assert_eq!(quoted.class(), Class::Read);
    assert_eq!(quoted.parts[0].words[2], Some(text));
});
