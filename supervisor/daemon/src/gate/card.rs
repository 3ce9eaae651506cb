//! What the operator is shown of a request.

use execgate_protocol::Card;

use crate::admission::Case;
use crate::decision::Grounds;
use crate::grants;
use crate::screening::texts;

pub fn for_request(id: &str, case: &Case, grounds: &Grounds, expires_ms: u64) -> Card {
    let request = &case.request;
    Card {
        id: id.into(),
        command: request.command.shown(),
        language: request.command.language().into(),
        cwd: request.cwd.clone(),
        workspace: request.place.workspace.clone(),
        client: request.place.client.clone(),
        uid: case.peer.uid,
        session: request.place.session.clone(),
        profile: case.key.profile.clone(),
        manner: [
            (case.on_copy, "on the session's copy of the workspace"),
            (case.is_reduced, "in the reduced tier"),
            (request.background, "in the background"),
            (request.terminal.is_some(), "on a terminal"),
            (request.timeout_ms.is_none(), "with no time limit"),
            (case.has_stdin && !grounds.is_understood(), "with input that is not shown here"),
        ]
        .into_iter()
        .filter(|(holds, _)| *holds)
        .map(|(_, words)| words.to_owned())
        .collect(),
        class: case.class(),
        labels: case.verdict.labels(),
        findings: case.verdict.findings(),
        because: texts(grounds.causes()),
        rights: request.rights.clone(),
        script_files: bound_files(case),
        expires_ms,
        exact: grounds
            .admits_exact_grant()
            .then(|| grants::word_exact(case, "this very command", "this folder")),
        family: grounds
            .families_on_offer()
            .map(|families| grants::word_families(&families, "this workspace")),
        preview: None,
    }
}

/// The card of the command that runs already, made to ask about the one host in `case`'s rights.
pub fn for_connection(card: Card, case: &Case) -> Card {
    Card {
        manner: vec!["already, and a connection waits for the answer".into()],
        because: Vec::new(),
        findings: Vec::new(),
        script_files: Vec::new(),
        exact: Some(grants::word_hosts(case, "this workspace")),
        family: None,
        ..card
    }
}

/// The script files that exist, and so show on the card.
pub fn bound_files(case: &Case) -> Vec<String> {
    let files = case.verdict.script_files.iter().zip(case.digests.iter().skip(1));
    files.filter(|(_, digest)| *digest != "absent").map(|(file, _)| file.clone()).collect()
}
