//! Keeps the jails in step with the workspace.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use execgate_protocol::Hint;
use sandbox_profiles::plan::Access;
use sandbox_profiles::{Error, Jail, Result, Step};

use super::Keeper;
use super::review::Preview;
use crate::activity::Activity;
use crate::cgroups::Controller;
use crate::clean_home::CleanHome;
use crate::copies::Throwaway;
use crate::guard::covers::{self, Kind};
use crate::guard::{Guard, IsHosts, Rules};
use crate::planner::Planner;
use crate::resolve::Facts;
use crate::{Notice, Setup, file_tools, git};

/// How long the guard may hold up the loop, and how long a request waits for the workspace to hold still.
const SLICE: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(5);

impl Keeper<'_> {
    /// Has every hidden and protected file covered as of now, in every jail.
    pub(super) fn prepare(&mut self) -> Result<()> {
        self.with_guard(|guard, is_hosts| guard.search_unwatched(is_hosts));
        let deadline = Instant::now() + PATIENCE;
        loop {
            let is_caught_up = self.absorb(deadline);
            if self.cover(true)? && is_caught_up {
                break;
            }
            if Instant::now() > deadline {
                return Err(Error(
                    "the workspace is changing faster than its hidden files can be covered".into(),
                ));
            }
        }
        self.guard.as_mut().and_then(|guard| guard.fault.clone()).map_or(Ok(()), |fault| Err(Error(fault)))
    }

    /// Finds or builds the jail for `setup`. Nothing may run in it before it has been covered.
    pub(super) fn jail_for(&mut self, setup: &Setup) -> Result<u64> {
        self.refresh()?;
        self.publish_git_settings(&setup.variables)?;
        if setup.on_copy {
            self.mount_copy()?;
        }
        let id = self.find_or_start(setup)?;
        self.guard_git_settings();
        Ok(id)
    }

    pub(super) fn publish_git_settings(&mut self, variables: &BTreeMap<String, String>) -> Result<()> {
        let planner = self.planner.as_ref().expect("`refresh` made one");
        let is_same_caller = self.view_setup.variables == *variables;
        if !is_same_caller || self.git_settings.as_ref().is_none_or(|settings| !settings.stamps.still_hold())
        {
            self.git_settings = Some(
                git::settings::publish(planner, variables, self.settings()).step("write git's settings")?,
            );
            self.view_setup = Setup { view: true, variables: variables.clone(), ..Setup::default() };
        }
        Ok(())
    }

    pub(super) fn guard_git_settings(&mut self) {
        self.ensure_guard();
        if let Some((guard, settings)) = self.guard.as_mut().zip(self.git_settings.as_ref()) {
            guard.follow_global_config(&settings.helpers);
        }
    }

    fn find_or_start(&mut self, setup: &Setup) -> Result<u64> {
        let planner = self.planner.as_mut().ok_or_else(|| Error("the profile has just changed".into()))?;
        let mut plan = planner.plan(setup, &mut self.stage)?;
        if let Some(reduced) = &self.reduced {
            plan = reduced.plan(&plan, planner)?.into();
        }
        if setup.on_copy {
            let (copy, _) = self
                .copy
                .as_ref()
                .filter(|(copy, _)| copy.is_mounted())
                .ok_or_else(|| Error("the copy was lost".into()))?;
            Rc::make_mut(&mut plan).copies = copy.places();
        }
        let throwaway = setup
            .is_preview
            .then(|| Throwaway::replace(Rc::make_mut(&mut plan), &planner.project()))
            .transpose()?;
        let has_secret = !setup.rights.secrets.is_empty();
        let is_alone = has_secret || setup.rights.has_door();
        if !is_alone && let Some(id) = self.jails.find(&plan) {
            return Ok(id);
        }
        let mut plan = (*plan).clone();
        let home = is_alone
            .then(|| CleanHome::replace(&mut plan, &self.site.home.real, !has_secret))
            .transpose()
            .step("make a clean home")?;
        // The first scan runs while the new process builds its root.
        let (table, cgroup) = (self.table, self.cgroup);
        let builtin =
            if plan.is_reduced { crate::reduced::perform_file_command } else { file_tools::perform };
        let jail = Jail::start(plan, table, &cgroup.entrances(), builtin, || self.ensure_guard())?;
        let id = self.jails.add(jail, !setup.rights.is_empty() || setup.is_preview, home);
        self.previews.extend(throwaway.map(|throwaway| Preview { jail: id, tag: None, throwaway }));
        Ok(id)
    }

    pub(super) fn ensure_guard(&mut self) {
        if let (None, Some((rules, _)), None) = (&self.guard, &self.guarded, &self.reduced) {
            self.guard = Some(Guard::new(rules.clone()));
        }
    }

    /// Starts afresh wherever the profile, the workspace's own settings or the folder itself has changed.
    pub(super) fn refresh(&mut self) -> Result<()> {
        if self.planner.as_ref().is_some_and(Planner::is_current) {
            return Ok(());
        }
        self.planned_view = None;
        // A jail's own `.execgate.toml` or `.git` must be in quarantine before either is read.
        self.absorb(Instant::now() + PATIENCE);
        self.with_guard(|guard, is_hosts| guard.sweep(is_hosts));
        let planner = Planner::new(
            self.site.clone(),
            self.profile.clone(),
            self.cgroup.version(Controller::Pids).is_some(),
        )?;
        let folder = Facts::behind(&self.site.workspace)
            .ok_or_else(|| Error("the workspace has just been removed".into()))?;
        let guarded = (Rules::new(&planner), folder.identity);
        if self.guarded.as_ref().is_some_and(|(_, old)| *old != folder.identity) {
            self.end_jails(&Error("the workspace's folder was replaced".into()));
        }
        if self.guarded.as_ref() != Some(&guarded) {
            let idle = self
                .jails
                .all
                .iter()
                .map(|kept| kept.id)
                .filter(|id| self.tasks.values().all(|task| task.jail != *id || task.is_resident));
            let why = Error("the profile has changed".into());
            idle.collect::<Vec<_>>().into_iter().for_each(|id| self.lose_jail(id, &why));
            self.unmount_copy(&why, true);
            (self.guard, self.guarded) = (None, Some(guarded));
        }
        if !self.jails.all.is_empty() {
            self.ensure_guard();
        }
        self.cgroup.set(&planner.limits()).step("set the session's limits")?;
        self.stage.limit_scratch(planner.limits().scratch).step("limit the session's scratch space")?;
        (self.planner, self.git_settings) = (Some(planner), None);
        Ok(())
    }

    /// Gives the guard the keeper's means of telling the host's changes from a jail's, and reports what it takes.
    pub(super) fn with_guard<T>(&mut self, work: impl FnOnce(&mut Guard, IsHosts) -> T) -> Option<T> {
        let Self { guard, jails, tasks, activity, processes, is_suspect, .. } = self;
        let is_hosts = |path: &Path, facts: &Facts| {
            let mut busy = jails.all.iter().filter(|kept| tasks.values().any(|task| task.jail == kept.id));
            let sample = || Activity::sample(processes, &processes.list(&jails.first_pids()));
            !*is_suspect
                || busy.any(|kept| covers::lifted(&kept.jail, path, &Kind::Protected) == Some(Access::Write))
                || activity.rules_out(facts, sample)
        };
        let guard = guard.as_mut()?;
        let result = work(guard, &is_hosts);
        let (quarantined, restored) =
            (std::mem::take(&mut guard.quarantined), std::mem::take(&mut guard.restored));
        for path in restored.iter().map(|path| path.display().to_string()) {
            self.hint_writers(&path, "was put back, because a command may not delete it.");
        }
        for item in quarantined {
            self.hint_writers(
                &item.path,
                &format!("is in quarantine as {}: {}. The operator can release it.", item.id, item.reason),
            );
            self.tell(&Notice::Quarantined(item));
        }
        Some(result)
    }

    fn hint_writers(&mut self, path: &str, what: &str) {
        for task in self.tasks.values_mut().filter(|task| task.can_write) {
            task.hint(Hint::new("protected-file", format!("{path} {what}")).lifted_by("--allow-write", path));
        }
    }

    pub(super) fn absorb(&mut self, deadline: Instant) -> bool {
        self.with_guard(|guard, is_hosts| guard.absorb(is_hosts, deadline)).unwrap_or(true)
    }

    /// Catches up between other work. With no process in any jail, covering can wait for the next request.
    pub(super) fn follow_changes(&mut self) {
        self.absorb(Instant::now() + SLICE);
        let is_due = !self.tasks.is_empty()
            && self.guard.as_ref().is_some_and(|guard| !guard.covers.changed.is_empty());
        if is_due && let Err(error) = self.cover(false) {
            self.end_jails(&error);
        }
    }

    /// The last look at what a jail may have written.
    pub(super) fn inspect_after_writer(&mut self) -> bool {
        let is_caught_up = self.absorb(Instant::now() + PATIENCE);
        self.with_guard(|guard, is_hosts| guard.finish(is_hosts));
        is_caught_up && self.absorb(Instant::now() + PATIENCE)
    }

    /// Puts the guard's covers into the jails. With `everything`, that includes the hidden files that a
    /// command may have made itself. Returns false if a file moved meanwhile.
    pub(super) fn cover(&mut self, everything: bool) -> Result<bool> {
        let Some(guard) = &mut self.guard else { return Ok(true) };
        if everything {
            guard.mask_changed();
        }
        let setup = guard.needs_git().then(|| self.view_setup.clone());
        let view = setup.as_ref().map(|setup| self.find_or_start(setup)).transpose()?;
        let (guard, jails) = (self.guard.as_mut().expect("checked above"), &mut self.jails);
        if view.is_some() && !jails.cover(&mut guard.covers)? {
            return Ok(false);
        }
        let path = setup.as_ref().and_then(|setup| setup.variables.get("PATH")).map_or("", String::as_str);
        guard.refine_masks(&mut |repository, questions| {
            let answer = view.map(|id| jails.ask_git(id, repository, &questions, path)).transpose();
            // Without git's answer, a tracked file would show, and could be committed, without its values.
            answer
                .map(Option::unwrap_or_default)
                .step(format_args!("ask git what {} tracks", repository.display()))
                .map_err(|error| error.cure("See whether `git status` works there"))
        })?;
        if everything {
            jails.uncover(&mut guard.covers);
        }
        jails.cover(&mut guard.covers)
    }
}
