//! Gives a request its verdict.

use execgate_keeper::{Answer, Question};
use execgate_protocol::{Class, Command, Mode, escape};
use execgate_screen::{Needs, Part, apply_rules};
use sandbox_profiles::{Error, Result};

use crate::Supervisor;
use crate::admission::{Case, size_of_source};
use crate::sessions::Session;

/// The family of the file tools' changes. No program can have this name.
const FILE_EDITS: &str = "(file edits)";
const MAX_CAUSES: usize = 12;

impl Supervisor {
    /// The worker's verdict, checked against the file system by the keeper, under the operator's rules.
    pub async fn screen(&self, case: &mut Case, session: &Session, may_ask: bool) -> Result<()> {
        let script = case.script();
        let turn = session.screening.lock().await;
        let screened =
            self.screener.screen(&script, size_of_source(&case.request.command), case.peer.uid).await;
        drop(turn);
        case.verdict = screened.map_err(|refusal| Error(refusal.to_string()))?;
        if let Command::File(file) = &case.request.command {
            case.verdict.needs.programs.clear();
            let is_plain_change = |part: &&mut Part| file.is_change() && part.findings.is_empty();
            case.verdict
                .parts
                .iter_mut()
                .filter(is_plain_change)
                .for_each(|part| part.family = Some(FILE_EDITS.into()));
        }
        let needs = std::mem::take(&mut case.verdict.needs);
        // In a request that acts anyway, the reads matter only to whether it asks.
        let matters = case.class() == Class::Read || (may_ask && case.mode == Mode::Ask);
        let mut doubt = case
            .request
            .command
            .texts()
            .any(|text| str::from_utf8(&text.0).is_err())
            .then(|| "it is not UTF-8".to_owned());
        if matters && doubt.is_none() && needs != Needs::default() {
            let setup = execgate_keeper::Setup {
                view: true,
                rights: Default::default(),
                has_standing_door: false,
                ..case.setup()
            };
            let answer =
                session.ask(Question::IsPlain { needs, setup, cwd: case.request.cwd.clone() }).await?;
            let Answer::Doubt(found) = answer else {
                return Err(Error(format!("the keeper answered {answer:?}")));
            };
            (doubt, case.is_planned) = (found, true);
        }
        case.verdict.parts.extend(doubt.map(|doubt| Part::new(&doubt, Class::Act)));
        case.screened = case.verdict.clone();
        apply_rules(&mut case.verdict, &self.policy()?.rules, &script.source);
        Ok(())
    }
}

/// The first few distinct texts of `parts`.
pub fn texts<'a>(parts: impl Iterator<Item = &'a Part>) -> Vec<String> {
    let mut texts = Vec::new();
    for text in parts.map(|part| escape::start_of(&part.text, 1000)) {
        if texts.len() == MAX_CAUSES {
            break;
        }
        if !texts.contains(&text) {
            texts.push(text);
        }
    }
    texts
}
