//! The session's held changes: when their copy is mounted, and what the operator asks of them.

use std::time::Instant;

use execgate_protocol::{Detail, Settlement};
use sandbox_profiles::{Error, Result, Step};

use super::Keeper;
use crate::Reviewing;
use crate::copies::protected::Judge;
use crate::copies::{self, Throwaway};

pub struct Preview {
    pub jail: u64,
    /// Absent until its command starts.
    pub tag: Option<u64>,
    pub throwaway: Throwaway,
}

impl Keeper<'_> {
    fn copy_jails(&self) -> Vec<u64> {
        let places = self.copy.iter().flat_map(|(copy, _)| copy.places()).collect::<Vec<_>>();
        let on_it =
            self.jails.all.iter().filter(|kept| !places.is_empty() && kept.jail.plan.copies == places);
        on_it.map(|kept| kept.id).collect()
    }

    /// Whether a request or a job is using the copy. With `namespaces`, one of those counts too.
    fn is_copy_busy(&self, namespaces: bool) -> bool {
        let jails = self.copy_jails();
        !self.previews.is_empty()
            || self.tasks.values().any(|task| jails.contains(&task.jail) && !task.is_resident)
            || (namespaces
                && self
                    .interpreters
                    .iter()
                    .any(|known| jails.contains(&known.jail) && known.namespace.is_some()))
    }

    /// With `by_force`, whatever runs on it is ended. Returns whether it is unmounted.
    pub(super) fn unmount_copy(&mut self, why: &Error, by_force: bool) -> bool {
        if !by_force && self.is_copy_busy(false) {
            return false;
        }
        self.copy_jails().into_iter().for_each(|id| self.lose_jail(id, why));
        if self.copy.as_ref().is_some_and(|(copy, _)| copy.is_mounted()) {
            self.settle_copy(false);
            self.copy.iter_mut().for_each(|(copy, _)| copy.unmount());
        }
        true
    }

    fn open_copy(&mut self) -> Result<()> {
        let project = self.planner.as_ref().map(|planner| planner.project()).unwrap_or_default();
        if !self.copy.as_ref().is_some_and(|(copy, _)| copy.is_of(&project)) {
            self.unmount_copy(&Error("the workspace's repository has changed".into()), true);
            self.copy = None;
            self.copy = Some(copies::open(self.review, &project)?);
        }
        Ok(())
    }

    /// Has the copy show the user's latest edits.
    pub(super) fn mount_copy(&mut self) -> Result<()> {
        self.open_copy()?;
        self.ensure_guard();
        self.prepare()?;
        if !self.is_copy_busy(true) {
            // A file that the session only touched must not hide the user's edit of it.
            self.settle_copy(true);
            let has_dropped = self.copy.as_ref().is_some_and(|(copy, _)| copy.held.has_dropped);
            if has_dropped || self.guard.as_ref().is_some_and(|guard| guard.covers.has_outdated()) {
                self.unmount_copy(&Error("the copy was mounted afresh".into()), false);
            }
        }
        let Some(((copy, _), guard)) = self.copy.as_mut().zip(self.guard.as_mut()) else { return Ok(()) };
        if !copy.is_mounted() {
            guard.covers.forget_outdated();
        }
        copy.mount(false)
    }

    /// Notes what the host's files were like when the session first changed them.
    pub(super) fn settle_copy(&mut self, is_quiet: bool) {
        self.settled_at = Instant::now();
        if let Some(Err(error)) = self.copy.as_mut().map(|(copy, _)| copy.held.settle(is_quiet)) {
            tracing::error!("{error}");
        }
    }

    pub(super) fn review(&mut self, question: &str) -> Result<String> {
        let question = serde_json::from_str(question).step("understand the supervisor")?;
        // It goes whatever else fails, after its jail.
        let preview = if let Reviewing::Preview(tag) = question {
            self.previews.extract_if(.., |preview| preview.tag == Some(tag)).next()
        } else {
            None
        };
        preview.iter().for_each(|preview| self.lose_jail(preview.jail, &Error("the preview is over".into())));
        self.refresh()?;
        self.publish_git_settings(&self.view_setup.variables.clone())?;
        self.guard_git_settings();
        self.follow_changes();
        if preview.is_none() {
            self.open_copy()?;
        }
        if let Reviewing::Settle(settlement) = &question
            && !self.unmount_copy(&Error("the held changes were settled".into()), false)
        {
            let verb = match settlement {
                Settlement::Apply { .. } => "apply",
                Settlement::Discard { .. } => "discard",
                Settlement::Undo => "undo",
            };
            let error = Error(format!("cannot {verb} while a command of the session runs on the copy"));
            return Err(error.cure("Let it finish, or end it with `execgate jobs kill`"));
        }
        let (lost, mut preview) = (|| Error("the copy was lost".into()), preview);
        let own =
            self.copy.as_mut().map(|(copy, _)| copy).filter(|_| !matches!(question, Reviewing::Preview(_)));
        let held =
            &mut preview.as_mut().map(|preview| &mut preview.throwaway.copy).or(own).ok_or_else(lost)?.held;
        let judge = Judge::new(&self.guard.as_ref().ok_or_else(lost)?.rules, held.layers());
        let is_protected = |subject: &execgate_review::Subject| judge.is_protected(subject);
        match question {
            Reviewing::Diff(detail) => serde_json::to_string(&held.diff(&detail, &is_protected)?),
            Reviewing::Settle(settlement) => {
                serde_json::to_string(&held.perform(&settlement, &is_protected)?)
            }
            Reviewing::Preview(_) => {
                held.settle(false)?;
                serde_json::to_string(
                    &held.diff(&Detail { patch: true, ..Detail::default() }, &is_protected)?,
                )
            }
        }
        .step("answer the supervisor")
    }
}
