//! Decides what an apply, discard or undo will do, or refuses it before anything has changed.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::Path;

use execgate_protocol::{Settled, Text, escape};
use sandbox_profiles::{Error, Result, Step};

use crate::bases::Base;
use crate::folder::Folder;
use crate::journal::{self, Action, Journal};
use crate::scan::{Item, Scan};
use crate::stamp::{Stamp, is_folder};
use crate::store::Holding;
use crate::swap::Swap;
use crate::{choose, content, index, show};

const MOST_NAMED: usize = 1000;
const MOST_NAMED_IN_AN_ERROR: usize = 20;

pub type Plan = (Journal, Settled);

fn shown(text: &Text) -> String {
    escape::line(&escape::start_of(&text.spelled(), 300))
}

/// Fails if there is any culprit.
fn refuse(what: &str, culprits: impl Iterator<Item = String>, cure: &str) -> Result<()> {
    let mut culprits: Vec<_> = culprits.collect();
    if culprits.len() > MOST_NAMED_IN_AN_ERROR {
        let more = culprits.split_off(MOST_NAMED_IN_AN_ERROR).len();
        culprits.push(format!("and {more} more"));
    }
    if culprits.is_empty() {
        Ok(())
    } else {
        Err(Error(format!("{what}: {}", culprits.join(", "))).cure(cure))
    }
}

fn chosen(holdings: &[Holding], items: &[Item], paths: &[Text]) -> Result<BTreeSet<usize>> {
    let (chosen, unknown) = choose::by_paths(holdings, items, paths);
    let unknown = unknown.into_iter().map(|path| format!("`{}`", shown(path)));
    refuse("no change is held for", unknown, "`execgate diff` lists the paths")?;
    Ok(chosen)
}

fn swaps(holdings: &[Holding], items: &[Item], chosen: &BTreeSet<usize>) -> Vec<Swap> {
    let swap = |&index: &usize| {
        let item: &Item = &items[index];
        let is_renamed_away = item.partner.is_some() && item.new.is_none();
        Swap {
            root: item.root,
            path: item.path.clone().into(),
            slot: index.to_string(),
            old: item.old,
            new: item.new,
            digest: item.digest,
            staged: index::staged(&holdings[item.root].upper, &item.path),
            is_counted: !item.is_implied && !is_renamed_away && item.old.or(item.new).is_some(),
            is_named: item.fold.is_none(),
        }
    };
    chosen.iter().map(swap).collect()
}

fn settled(holdings: &[Holding], swaps: &[Swap]) -> Settled {
    let counted = swaps.iter().filter(|swap| swap.is_counted);
    let named = counted.clone().filter(|swap| swap.is_named).take(MOST_NAMED);
    let paths = named.map(|swap| show::name(holdings, swap.root, swap.path())).collect();
    Settled { count: counted.count() as u64, paths }
}

fn journal(holdings: &[Holding], action: Action, swaps: Vec<Swap>) -> Journal {
    Journal::new(action, holdings.iter().map(Holding::stored).collect(), swaps)
}

pub fn apply(
    holdings: &[Holding],
    scan: Scan,
    paths: &[Text],
    was_shown: bool,
    with_protected: bool,
) -> Result<Plan> {
    let items = &scan.items;
    let mut chosen = chosen(holdings, items, paths)?;
    choose::add_new_folders(items, &mut chosen);
    let each = || chosen.iter().map(|&index| &items[index]);
    let name = |item: &Item| shown(&show::name(holdings, item.root, &item.path));
    refuse(
        "nothing was applied, because of conflicts",
        each().filter_map(|item| item.conflict.map(|why| format!("{} ({why})", name(item)))),
        "Apply other paths, or drop the held change with `execgate discard PATH`",
    )?;
    if !was_shown {
        let error =
            Error("nothing was applied, because the held changes are not the ones that were shown".into());
        return Err(error.cure("Look again with `execgate diff`"));
    }
    refuse(
        "nothing was applied, because the host runs these protected files later",
        each().filter(|item| item.is_protected && !with_protected).map(name),
        "Read them, then apply with `--protected`, or drop them with `execgate discard PATH`",
    )?;

    let swaps = swaps(holdings, items, &chosen);
    let settled = settled(holdings, &swaps);
    let touched = scan.touched.into_iter().map(|(root, path, was, time)| (root, path.into(), was, time));
    let action = if paths.is_empty() { Action::ApplyAll(touched.collect()) } else { Action::Apply };
    Ok((journal(holdings, action, swaps), settled))
}

pub fn discard(holdings: &[Holding], items: &[Item], paths: &[Text]) -> Result<Plan> {
    let chosen = chosen(holdings, items, paths)?;
    let settled = settled(holdings, &swaps(holdings, items, &chosen));
    if paths.is_empty() {
        return Ok((journal(holdings, Action::DiscardAll, Vec::new()), settled));
    }
    let is_top = |&index: &usize| !choose::above(items, index).any(|folder| chosen.contains(&folder));
    let tops: Vec<_> = chosen.iter().copied().filter(is_top).collect();
    let is_in_the_way = |item: &Item| item.is_special || item.new.is_some_and(|new| !new.is_folder());
    let above: BTreeSet<_> = tops.iter().flat_map(|&index| choose::above(items, index)).collect();
    let in_the_way = above.iter().map(|&index| &items[index]).filter(|item| is_in_the_way(item));
    refuse(
        "nothing was discarded, because a held file stands where its folder was",
        in_the_way.map(|item| shown(&show::name(holdings, item.root, &item.path))),
        "Discard that path too",
    )?;
    let paths = tops.iter().map(|&index| (items[index].root, items[index].path.clone().into()));
    Ok((journal(holdings, Action::Discard(paths.collect()), Vec::new()), settled))
}

pub fn undo(store: &Folder) -> Result<Plan> {
    const STEP: &str = "read the last apply";
    let applied = journal::last_apply(store).step(STEP)?.ok_or_else(|| {
        Error("there is no apply to undo".into()).cure("Only the last one can be undone, and only once")
    })?;
    let holdings = applied.holdings(store).step(STEP)?;
    let (mut swaps, mut conflicts) = (Vec::new(), Vec::new());
    for (root, holding) in holdings.iter().enumerate() {
        let applied: Vec<_> = applied.swaps.iter().filter(|swap| swap.root == root).collect();
        let lower = holding.lower().step(STEP)?;
        let made = applied.iter().filter(|swap| is_folder(swap.old)).map(|swap| swap.path()).collect();
        let mut reversal = Reversal { lower, made, removed: HashSet::new() };
        for swap in applied.into_iter().rev() {
            match reversal.of(swap).step(STEP)? {
                Ok(swap) => swaps.extend(swap),
                Err(why) => {
                    conflicts.push(format!("{} ({why})", shown(&show::name(&holdings, root, swap.path()))))
                }
            }
        }
    }
    let cure = "Put them back as they were applied, then undo again";
    refuse("nothing was undone, because of conflicts", conflicts.into_iter().rev(), cure)?;
    swaps.reverse();
    let settled = settled(&holdings, &swaps);
    Ok((journal(&holdings, Action::Undo, swaps), settled))
}

/// Reverses the swaps of one root, from the deepest up.
struct Reversal<'a> {
    lower: Folder,
    /// The folders that the undo brings back.
    made: HashSet<&'a Path>,
    removed: HashSet<&'a Path>,
}

impl<'a> Reversal<'a> {
    /// The swap that reverses `applied` if one is needed, or the conflict.
    fn of(&mut self, applied: &'a Swap) -> io::Result<std::result::Result<Option<Swap>, &'static str>> {
        let path = applied.path();
        let real = self.lower.stamp(path)?;
        let swap = Swap { old: real, new: applied.old.filter(Stamp::is_ordinary), ..applied.clone() };
        if let Some(why) = Base::complete(applied.new).conflict(real) {
            let alike =
                real.filter(|real| !real.is_folder() && applied.new.is_some_and(|new| new.looks_like(real)));
            let digest = alike.map(|real| content::digest(&self.lower, path, &real)).transpose()?.flatten();
            let is_refreshed = applied.staged.is_some() && applied.staged == index::staged(&self.lower, path);
            if !is_refreshed && (digest.is_none() || digest != applied.digest) {
                return Ok(Err(why));
            }
        }
        let parent = path.parent().unwrap_or(path);
        if swap.new.is_some() && !self.made.contains(parent) && self.lower.folder(parent)?.is_none() {
            return Ok(Err("you removed its folder meanwhile"));
        }
        if !swap.is_only_mode()
            && let Some(folder) = self.lower.folder(path)?
            && folder.names()?.iter().any(|name| !self.removed.contains(&*path.join(name)))
        {
            // A new folder stays for the files that the user has put in it.
            return Ok(if swap.new.is_none() { Ok(None) } else { Err("it holds files of yours") });
        }
        self.removed.insert(path);
        Ok(Ok(swap.old.or(swap.new).map(|_| swap)))
    }
}
