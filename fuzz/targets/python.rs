//! Python is never a plain read, hides no call that follows it, and means the same as Windows saves it.

#![no_main]

use execgate_fuzz::{has_label, screen};
use execgate_protocol::Class;
use execgate_screen::Source;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data).into_owned();
    let Some(verdict) = screen(Source::Python(text.clone())) else { return };
    assert!(verdict.class() >= Class::Act);
    if has_label(&verdict, "unparsed") {
        return assert!(verdict.class() >= Class::Danger);
    }

    let longer = format!("{text}\n\nimport os as last_import\nlast_import.system('/sbin/poweroff')");
    if let Some(longer) = screen(Source::Python(longer)) {
        assert!(has_label(&longer, "power-control") || has_label(&longer, "unparsed"), "{longer:?}");
    }

    if !text.contains('\r') {
        let saved = screen(Source::Python(format!("\u{feff}{}", text.replace('\n', "\r\n"))));
        assert_eq!(saved.unwrap().labels(), verdict.labels());
    }
});
