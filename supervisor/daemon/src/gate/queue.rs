//! The order of the cards, and how many there may be.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use execgate_protocol::{Queued, escape};
use sandbox_profiles::{Error, Result};

use super::Held;
use crate::sessions::SessionKey;

/// How many cards one session, one client in one workspace, and one client may have. Nobody else's count.
const MAX_CARDS: [(usize, &str); 3] = [(64, "session"), (128, "workspace"), (512, "client")];

/// A card keeps its session open, and one client must not use those up.
const MAX_WAITING_SESSIONS: usize = 32;

/// In order of arrival.
#[derive(Default)]
pub struct Gate(RefCell<Vec<Rc<Held>>>);

impl Gate {
    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn ids(&self, wanted: impl Fn(&Held) -> bool) -> Vec<String> {
        self.0.borrow().iter().filter(|held| wanted(held)).map(|held| held.ticket.id.clone()).collect()
    }

    pub fn get(&self, id: &str) -> Option<Rc<Held>> {
        self.0.borrow().iter().find(|held| held.ticket.id == id).cloned()
    }

    pub(super) fn add(&self, held: Rc<Held>) {
        self.0.borrow_mut().push(held);
    }

    pub(super) fn remove(&self, id: &str) -> Option<Rc<Held>> {
        self.0.borrow_mut().extract_if(.., |held| held.ticket.id == id).next()
    }

    /// The unanswered cards. Clients and workspaces take turns, so that a flood from one buries no other's.
    pub fn waiting(&self) -> Vec<Rc<Held>> {
        let (all, mut turns) = (self.0.borrow(), HashMap::new());
        let mut waiting: Vec<_> = all
            .iter()
            .filter(|held| held.is_waiting())
            .map(|held| {
                let SessionKey { uid, place, .. } = &held.case.key;
                (
                    *turns
                        .entry((uid, &place.client, &place.workspace, &place.session))
                        .and_modify(|turn| *turn += 1)
                        .or_insert(0),
                    held.clone(),
                )
            })
            .collect();
        waiting.sort_by_key(|(turn, _)| *turn);
        waiting.into_iter().map(|(_, held)| held).collect()
    }

    pub fn queue(&self) -> Vec<Queued> {
        let row = |held: Rc<Held>| Queued {
            id: held.card.id.clone(),
            class: held.card.class,
            is_previewed: held.preview.borrow().is_some(),
            command: escape::start_of(&held.card.command, 200),
        };
        self.waiting().into_iter().map(row).collect()
    }

    pub(super) fn check_room(&self, key: &SessionKey) -> Result<()> {
        let (mut counts, mut sessions) = ([0; 3], HashSet::from([key.clone()]));
        for other in self.0.borrow().iter().map(|held| &held.case.key) {
            let client = other.uid == key.uid && other.place.client == key.place.client;
            sessions.extend(client.then(|| other.clone()));
            let workspace = client && other.place.workspace == key.place.workspace;
            for (count, is_shared) in counts.iter_mut().zip([
                workspace && other.place.session == key.place.session,
                workspace,
                client,
            ]) {
                *count += usize::from(is_shared);
            }
        }
        if sessions.len() > MAX_WAITING_SESSIONS {
            let error =
                Error(format!("this client has requests waiting in {MAX_WAITING_SESSIONS} sessions already"));
            return Err(error.cure("Have those answered first"));
        }
        match counts.into_iter().zip(MAX_CARDS).find(|(count, (most, _))| count >= most) {
            Some((_, (most, whose))) => {
                Err(Error(format!("this {whose} has {most} requests waiting already"))
                    .cure("Have those answered first"))
            }
            None => Ok(()),
        }
    }
}
