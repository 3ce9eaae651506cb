//! The keeper's answers to the supervisor's questions.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use sandbox_profiles::{Error, Result, Step};

use super::Keeper;
use crate::guard::covers::Covers;
use crate::guard::quarantine;
use crate::{Answer, Question, hints, inspect};

impl Keeper<'_> {
    /// `descriptors` go with the answer.
    pub(super) fn answer(&mut self, question: Question, descriptors: &mut Vec<OwnedFd>) -> Result<Answer> {
        let lost = || Error("the jail was lost".into());
        Ok(match question {
            Question::IsPlain { needs, setup, cwd } => {
                let id = self.jail_for(&setup)?;
                let (jail, planner) = self.jails.get(id).zip(self.planner.as_ref()).ok_or_else(lost)?;
                let path = setup.variables.get("PATH").map_or("", String::as_str);
                let doubt = inspect::doubt(&needs, planner, &jail.root, path, &cwd);
                self.planned_view = Some((setup, id));
                Answer::Doubt(doubt)
            }
            Question::Digests { files, mut setup } => {
                // Nothing has been approved yet, so no jail is built with these rights.
                let rights = std::mem::take(&mut setup.rights);
                let asked: Vec<PathBuf> =
                    rights.read.into_iter().chain(rights.write).map(PathBuf::from).collect();
                asked.iter().try_for_each(|path| self.site.check_right(path))?;
                let id = self.jail_for(&setup)?;
                self.prepare()?;
                let jail = self.jails.get(id).ok_or_else(lost)?;
                Answer::Digests(inspect::digests(&jail.root, &files, &asked).step("read the script files")?)
            }
            Question::Explain { output, command, failed, setup, cwd } => {
                let (planner, none) = (self.planner.as_mut().ok_or_else(lost)?, Covers::default());
                let plan = planner.plan(&setup, &mut self.stage)?;
                let scene = hints::Scene {
                    plan: &plan,
                    site: &self.site,
                    covers: self.guard.as_ref().map_or(&none, |guard| &guard.covers),
                    is_reduced: self.reduced.is_some(),
                    cwd: cwd.as_ref(),
                    command: &command,
                };
                Answer::Hints(scene.explain(&output, failed))
            }
            Question::Sockets(tag) => {
                let jail =
                    self.tasks.get(&tag).and_then(|task| self.jails.get(task.jail)).ok_or_else(lost)?;
                *descriptors = jail.sockets().step("make a socket in the jail")?;
                Answer::Sockets
            }
            Question::Review(question) => Answer::Review(self.review(&question)?),
            Question::Quarantine => Answer::Quarantine(quarantine::list()),
            Question::Release(id) => {
                self.refresh()?;
                self.ensure_guard();
                let item = self.guard.as_mut().ok_or_else(lost)?.release(&id)?;
                self.follow_changes();
                Answer::Quarantine(vec![item])
            }
        })
    }
}
