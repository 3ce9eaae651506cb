//! What the two screen targets share.

use execgate_protocol::Class;
use execgate_screen::{Script, Source, Verdict};

/// The verdict, once it is found not to contradict itself. Absent if the script is refused.
pub fn screen(source: Source) -> Option<Verdict> {
    let workspace = String::from("/home/me/project");
    let script = Script { source, cwd: workspace.clone(), workspace, home: "/home/me".into() };
    let verdict = execgate_screen::screen(&script).ok()?;
    for part in &verdict.parts {
        assert!(part.findings.iter().all(|finding| finding.severity.class() <= part.class), "{part:?}");
        assert!(part.family.is_none() || part.findings.is_empty(), "a grant covers a label: {part:?}");
        assert!(part.class > Class::Read || part.words.first().is_none_or(Option::is_some), "{part:?}");
    }
    let mut paths = verdict.needs.paths.iter().map(|need| &need.path).chain(&verdict.script_files);
    assert!(paths.all(|path| path.starts_with('/') && !path.contains('\0')), "{verdict:?}");
    Some(verdict)
}

pub fn has_label(verdict: &Verdict, label: &str) -> bool {
    verdict.labels().iter().any(|name| name == label)
}
