//! The supervisor's side of the network: which doors a request gets, and the air-gap that closes them all.
//!
//! A door is a set of listeners in one jail, held by the proxy. The proxy asks about each connection.

mod connections;
mod doors;
mod proxy;
mod publish;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::{Ipv4Addr, TcpStream};
use std::rc::Rc;

use execgate_egress::{HostRule, Target, own_ports};
use execgate_protocol::{Hint, Status};
use sandbox_profiles::{Error, Result};

pub use self::doors::{Doors, Tenant, WayOut};
pub use self::proxy::serve_proxy;
use crate::Supervisor;
use crate::admission::Case;
use crate::decision::Decision;

const GAPPED: &str = "this machine is air-gapped, and nothing opens a door";
/// A connection to any of these reaches what `--allow-port` is for.
const THIS_MACHINE: [&str; 5] = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0", "[::]"];

#[derive(Default)]
pub struct Network {
    /// The kernel's filter is on, and stays on for this process's life.
    is_gapped: Cell<bool>,
    proxy: RefCell<Option<Rc<proxy::Proxy>>>,
    /// Doors and publications share their numbers.
    numbers: Cell<u64>,
    doors: RefCell<HashMap<u64, Rc<doors::Door>>>,
    publications: RefCell<HashMap<u64, publish::Publication>>,
}

impl Network {
    pub fn is_gapped(&self) -> bool {
        self.is_gapped.get()
    }

    fn number(&self) -> u64 {
        self.numbers.set(self.numbers.get() + 1);
        self.numbers.get()
    }
}

/// Refuses what is no host or port, and returns each host in its one spelling.
pub fn check_doors(hosts: &[String], ports: &[u16]) -> Result<Vec<String>> {
    if let Some(port) = ports.iter().find(|port| [0, execgate_keeper::PROXY_PORT].contains(port)) {
        return Err(Error(format!("port {port} cannot be opened")));
    }
    let check = |host: &String| {
        let refused = |why| Error(format!("cannot allow the host {host:?}: {why}"));
        let rule: HostRule = host.parse().map_err(refused)?;
        match Target::parse(host, Some(0))
            .is_ok_and(|target| THIS_MACHINE.contains(&&*target.host.to_string()))
        {
            true => Err(refused(
                "a jail has a loopback of its own. Ask for a port of this machine, with --allow-port",
            )),
            false => Ok(rule.to_string()),
        }
    };
    hosts.iter().map(check).collect()
}

/// The hosts have been checked.
fn rules(hosts: &[String]) -> Vec<HostRule> {
    hosts.iter().filter_map(|host| host.parse().ok()).collect()
}

/// No right helps under the air-gap.
pub fn under_the_gap(hint: Hint) -> Hint {
    if hint.rule == "no-network" {
        Hint::new("air-gap", "This machine is air-gapped, and no right opens a door.")
    } else {
        hint
    }
}

impl Supervisor {
    /// Adds the hosts of its bound secrets to a request's rights, and takes out what the profile or a grant gives.
    pub fn settle_doors(&self, case: &mut Case) -> Result<()> {
        let (rights, profile) = (&mut case.request.rights, &case.profile);
        for name in &rights.secrets {
            rights.hosts.extend(self.secrets.hosts(name)?);
        }
        rights.hosts = check_doors(&rights.hosts, &rights.ports)?;
        rights.hosts.sort();
        rights.hosts.dedup();
        if let Some(port) = rights.ports.iter().find(|port| own_ports::is_claimed(**port)) {
            return Err(Error(format!("port {port} is execgate's own, and no right opens it")));
        }
        if !self.network.is_gapped() {
            let standing = rules(&[profile.hosts.clone(), self.grants.hosts(&case.key)].concat());
            let is_given = |asked: HostRule| standing.iter().any(|rule| rule.covers(&asked));
            rights.hosts.retain(|host| !host.parse().is_ok_and(is_given));
            rights.ports.retain(|port| !profile.ports.contains(port));
            case.has_standing_door = !standing.is_empty() || !profile.ports.is_empty() || profile.ask_hosts;
        }
        Ok(())
    }

    pub fn objection_of_the_gap(&self, case: &Case) -> Option<Decision> {
        let is_lifted = || self.policy().is_ok_and(|policy| !policy.airgap);
        (self.network.is_gapped() && case.request.rights.has_door()).then(|| {
            let rest =
                if is_lifted() { " until the supervisor is restarted with `execgate stop`" } else { "" };
            Decision::Block("airgap", format!("{GAPPED}{rest}"))
        })
    }

    /// Ends the proxy with all its doors, and has the kernel keep this process off the network.
    pub fn close_the_gap(&self) -> Result<()> {
        if self.network.is_gapped() {
            return Ok(());
        }
        self.network.doors.take().values().for_each(|door| door.shut());
        self.network.publications.take().values().for_each(publish::Publication::withdraw);
        self.network.proxy.take().inspect(|proxy| proxy.end());
        for id in self.gate.ids(|held| held.is_connection || held.case.request.rights.has_door()) {
            self.close_card(&id, Status::Blocked, Some("airgap"), Some(GAPPED.into()));
        }
        sandbox_profiles::helpers::leave_the_network()?;
        self.network.is_gapped.set(true);
        Ok(())
    }

    /// Why this process cannot connect to `port` of the loopback, if it cannot.
    pub fn probe(&self, port: u16) -> Result<Option<String>> {
        self.policy()?;
        if !self.network.is_gapped() {
            return Err(Error("there is no air-gap to demonstrate".into()));
        }
        Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).err().map(|error| error.to_string()))
    }
}
