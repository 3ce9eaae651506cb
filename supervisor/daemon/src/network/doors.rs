//! A jail's door, and the requests that use it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};

use execgate_egress::{Entrance, Order, Refusal, Target};
use execgate_keeper::{Notice, PROXY_PORT, SETTINGS};
use execgate_protocol::{Hint, Status};
use sandbox_profiles::{Error, Result};

use super::GAPPED;
use crate::Supervisor;
use crate::admission::Case;
use crate::gate::Held;
use crate::record::random_letters;

const MAX_HINTS: usize = 10;
const PRELOAD: &str = "proxy.cjs";
/// A session's jails share these files, so a request with no bound secret must not write the one that others need.
const BUNDLE: &str = "certificates.pem";
const BUNDLE_WITH_PROXY: &str = "certificates-with-proxy.pem";

/// A request in a jail that has a door.
pub struct Tenant {
    pub case: Rc<Case>,
    pub request: String,
    /// The name of each of its bound secrets, with the stand-in.
    pub stand_ins: Vec<(String, String)>,
    /// The last card for each host that it was asked about.
    pub cards: RefCell<HashMap<Target, Rc<Held>>>,
    hints: RefCell<Vec<Hint>>,
}

impl Tenant {
    pub fn take_hints(&self) -> Vec<Hint> {
        self.hints.take()
    }
}

/// What a command needs to use its door.
pub struct WayOut {
    pub tenant: Rc<Tenant>,
    pub variables: Vec<(String, String)>,
    pub files: Vec<(String, Vec<u8>)>,
}

pub struct Door {
    /// The request that started in its jail last. A jail with rights has only one.
    pub tenant: RefCell<Rc<Tenant>>,
    /// The proxy cannot tell the processes of one jail apart, so each request that still runs gets its hints.
    earlier: RefCell<Vec<Weak<Tenant>>>,
    /// Kept for the next proxy, should this one die.
    pub listeners: RefCell<Vec<(Entrance, Rc<OwnedFd>)>>,
}

impl Door {
    pub fn hint(&self, Refusal { why, right }: &Refusal) {
        let hint = Hint { right: right.clone(), ..Hint::new("connection-refused", why) };
        for tenant in
            self.earlier.borrow().iter().filter_map(Weak::upgrade).chain([self.tenant.borrow().clone()])
        {
            let mut hints = tenant.hints.borrow_mut();
            if hints.len() < MAX_HINTS && !hints.contains(&hint) {
                hints.push(hint.clone());
            }
        }
    }

    pub fn shut(&self) {
        self.listeners.take();
    }
}

/// One session's.
#[derive(Default)]
pub struct Doors {
    /// By tag, the requests that the keeper is about to start.
    expected: RefCell<HashMap<u64, Weak<Tenant>>>,
    /// The number of each jail's door.
    by_jail: RefCell<HashMap<u64, u64>>,
}

impl Doors {
    /// The caller holds the tenant for as long as its request runs.
    pub fn expect(&self, tag: u64, tenant: &Rc<Tenant>) -> Rc<Tenant> {
        let mut expected = self.expected.borrow_mut();
        expected.retain(|_, tenant| tenant.strong_count() > 0);
        expected.insert(tag, Rc::downgrade(tenant));
        tenant.clone()
    }
}

impl Supervisor {
    /// Prepares a request for its door, if it has one. Each bound one of its `secrets` becomes a stand-in.
    pub async fn way_out(
        self: &Rc<Self>,
        case: &Rc<Case>,
        request: &str,
        secrets: &mut [(String, Vec<u8>)],
    ) -> Result<Option<WayOut>> {
        let mut stand_ins = Vec::new();
        for (name, value) in secrets {
            if !self.secrets.hosts(name)?.is_empty() {
                let stand_in = format!("execgate-stand-in-{}", random_letters(24));
                *value = stand_in.clone().into_bytes();
                stand_ins.push((name.clone(), stand_in));
            }
        }
        match (self.network.is_gapped(), case.request.rights.has_door()) {
            (true, true) => return Err(Error(GAPPED.into())),
            (false, _) if case.has_door() => {}
            _ => return Ok(None),
        }
        let proxy = self.proxy()?;
        let mut files = vec![(PRELOAD.into(), execgate_egress::NODE_PRELOAD.into())];
        let bundle = proxy.bundle(!stand_ins.is_empty()).await?;
        let name = if stand_ins.is_empty() { BUNDLE } else { BUNDLE_WITH_PROXY };
        let trust = bundle.as_ref().map(|_| format!("{SETTINGS}/{name}"));
        files.extend(bundle.map(|bundle| (name.into(), bundle)));
        let mut variables =
            execgate_egress::variables(PROXY_PORT, &format!("{SETTINGS}/{PRELOAD}"), trust.as_deref());
        for (name, value) in
            variables.iter_mut().filter(|(name, _)| name.ends_with("_OPTIONS") && case.passes(name))
        {
            if let Some(own) = case.request.env.get(name) {
                *value = format!("{} {value}", own.spelled());
            }
        }
        let (cards, hints) = Default::default();
        let tenant = Rc::new(Tenant { case: case.clone(), request: request.into(), stand_ins, cards, hints });
        Ok(Some(WayOut { tenant, variables, files }))
    }

    /// A listener that finds no door is dropped, and so refuses every connection.
    pub fn hear_of_door(
        self: &Rc<Self>,
        session: &Doors,
        notice: &Notice,
        descriptors: Vec<OwnedFd>,
    ) -> Option<()> {
        let find = |jail| {
            let number = *session.by_jail.borrow().get(jail)?;
            Some((number, self.network.doors.borrow().get(&number)?.clone()))
        };
        match notice {
            Notice::Door { jail, tag } if !self.network.is_gapped() => {
                let tenant = session.expected.borrow_mut().remove(tag)?.upgrade()?;
                if let Some((_, door)) = find(jail) {
                    let mut earlier = door.earlier.borrow_mut();
                    earlier.push(Rc::downgrade(&door.tenant.replace(tenant)));
                    earlier.retain(|tenant| tenant.strong_count() > 0);
                    return Some(());
                }
                let (number, (earlier, listeners)) = (self.network.number(), Default::default());
                session.by_jail.borrow_mut().insert(*jail, number);
                self.network
                    .doors
                    .borrow_mut()
                    .insert(number, Rc::new(Door { tenant: tenant.into(), earlier, listeners }));
            }
            Notice::Entrance { jail, port } => {
                let ((number, door), proxy) = (find(jail)?, self.proxy());
                let entrance = port.map_or(Entrance::Proxy, Entrance::Port);
                for listener in descriptors.into_iter().map(Rc::new) {
                    proxy.iter().for_each(|proxy| {
                        proxy.order_with(Order::Open { door: number, entrance }, vec![listener.clone()])
                    });
                    door.listeners.borrow_mut().push((entrance, listener));
                }
            }
            Notice::DoorGone(jail) => self.close_door(session.by_jail.borrow_mut().remove(jail)?),
            _ => {}
        }
        Some(())
    }

    pub fn close_doors(&self, session: &Doors) {
        session.by_jail.take().into_values().for_each(|number| self.close_door(number));
    }

    fn close_door(&self, number: u64) {
        let Some(door) = self.network.doors.borrow_mut().remove(&number) else { return };
        door.shut();
        self.network.proxy.borrow().iter().for_each(|proxy| proxy.order(Order::Close(number)));
        for held in door.tenant.borrow().cards.take().into_values() {
            self.close_card(&held.ticket.id, Status::Cancelled, None, Some("its command has ended".into()));
        }
    }
}
