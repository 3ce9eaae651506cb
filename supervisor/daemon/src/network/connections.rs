//! Decides and records each connection through a door.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::rc::Rc;

use execgate_egress::{Closing, Credential, Host, HostRule, Order, Permit, Refusal, Target};
use execgate_protocol::{Rights, Status};
use sandbox_profiles::{Error, Result};
use serde_json::{Value, json};

use super::doors::{Door, Tenant};
use super::proxy::Proxy;
use super::{GAPPED, rules};
use crate::Supervisor;
use crate::admission::Case;
use crate::gate::Held;
use crate::record::Ticket;

/// One that the proxy has yet to report closed.
pub struct Connection {
    /// Absent while its card waits.
    pub ticket: Option<Ticket>,
    /// Absent if it came from the host.
    pub outbound: Option<Outbound>,
}

pub struct Outbound {
    door: Rc<Door>,
    tenant: Rc<Tenant>,
    target: Target,
    /// The profile or a grant allows it, and it ends when that does.
    is_standing: bool,
    card: Option<Rc<Held>>,
}

/// All that lets one request connect, as of now. Each list comes with what decided it.
struct Allowance {
    hosts: [(&'static str, Vec<HostRule>); 3],
    ports: [(&'static str, Vec<u16>); 2],
    may_ask: bool,
}

impl Allowance {
    fn of_port(&self, port: u16) -> Option<&'static str> {
        self.ports.iter().find(|(_, ports)| ports.contains(&port)).map(|(by, _)| *by)
    }

    fn decide(&self, target: &Target) -> Option<&'static str> {
        let by_host = self.hosts.iter().find(|(_, rules)| rules.iter().any(|rule| rule.allows(target)));
        by_host.map(|(by, _)| *by).or_else(|| self.of_port(target.port).filter(|_| target.is_loopback()))
    }

    /// The addresses that the operator has named, for a target that is allowed.
    fn addresses(&self, target: &Target) -> Vec<IpAddr> {
        let named =
            self.hosts.iter().flat_map(|(_, rules)| rules).filter_map(|rule| rule.address_on(target.port));
        let loopback =
            self.of_port(target.port).map(|_| [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        let own = if let Host::Address(address) = target.host
            && !address.is_loopback()
        {
            Some(address)
        } else {
            None
        };
        named.chain(loopback.into_iter().flatten()).chain(own).collect()
    }
}

fn fields(tenant: &Tenant, target: &Target, status: &str) -> Value {
    json!({ "request": tenant.request, "direction": "out", "host": target.host.to_string(), "port": target.port, "status": status })
}

fn refusal(error: Error) -> Refusal {
    Refusal { why: format!("No connection can be made: {error}."), right: None }
}

impl Supervisor {
    fn allowance(&self, case: &Case) -> Result<Allowance> {
        let policy = self.policy()?;
        case.check_pairing()?;
        if self.network.is_gapped() {
            return Err(Error(GAPPED.into()));
        }
        let (profile, rights) = (policy.profile(Some(&case.key.profile))?.1, &case.request.rights);
        Ok(Allowance {
            hosts: [
                ("request", rules(&rights.hosts)),
                ("profile", rules(&profile.hosts)),
                ("grant", rules(&self.grants.hosts(&case.key))),
            ],
            ports: [("request", rights.ports.clone()), ("profile", profile.ports.clone())],
            may_ask: profile.ask_hosts,
        })
    }

    pub(super) fn consider(self: &Rc<Self>, proxy: &Rc<Proxy>, door: u64, number: u64, target: Target) {
        let Some(door) = self.network.doors.borrow().get(&door).cloned() else {
            return proxy.order(Order::Cut(number));
        };
        let tenant = door.tenant.borrow().clone();
        let mut outbound = Outbound { door, tenant, target, is_standing: false, card: None };
        let decided = self.decide_connection(&mut outbound);
        let card = outbound.card.clone();
        proxy.connections.borrow_mut().insert(number, Connection { ticket: None, outbound: Some(outbound) });
        let Some(card) = card else { return self.give_verdict(proxy, number, decided) };
        let (supervisor, proxy) = (self.clone(), proxy.clone());
        tokio::task::spawn_local(async move {
            let decided = card.approval().await.map(|()| "operator").map_err(|outcome| {
                let reason = outcome.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                let host = card.card.rights.hosts.concat();
                Refusal {
                    why: format!(
                        "The operator was asked about {host}, and the card is {}{reason}.",
                        outcome.status
                    ),
                    right: None,
                }
            });
            supervisor.give_verdict(&proxy, number, decided);
        });
    }

    /// What allows it, or why nothing does. It may find a card instead, which connections to the same host share.
    fn decide_connection(
        self: &Rc<Self>,
        outbound: &mut Outbound,
    ) -> std::result::Result<&'static str, Refusal> {
        let Outbound { tenant, target, .. } = outbound;
        let allowance = self.allowance(&tenant.case).map_err(refusal)?;
        if let Some(by) = allowance.decide(target) {
            return Ok(by);
        }
        let mut case = Case::clone(&tenant.case);
        case.request.rights = Rights { hosts: vec![target.to_string()], ..Rights::default() };
        let is_within_ceiling = case.peer.pairing.iter().all(|pairing| pairing.admit(&case.request).is_ok());
        if allowance.may_ask && is_within_ceiling && !target.is_loopback() {
            // A denial stands for the rest of the request, so that retries do not ask again.
            let known = tenant
                .cards
                .borrow()
                .get(target)
                .filter(|held| held.is_waiting() || held.is_denied())
                .cloned();
            let card = known
                .map_or_else(|| self.hold_connection(case, fields(tenant, target, "needs_approval")), Ok)
                .map_err(refusal)?;
            tenant.cards.borrow_mut().retain(|_, held| held.is_waiting() || held.is_denied());
            tenant.cards.borrow_mut().insert(target.clone(), card.clone());
            outbound.card = Some(card);
        }
        Err(Refusal { why: format!("The jail may not connect to {target}."), right: Some(target.right()) })
    }

    /// Records the connection, and only then lets it go on.
    fn give_verdict(&self, proxy: &Proxy, number: u64, decided: std::result::Result<&'static str, Refusal>) {
        let Some(mut outbound) =
            proxy.connections.borrow_mut().remove(&number).and_then(|known| known.outbound)
        else {
            return;
        };
        let verdict = decided.and_then(|by| {
            let permit = self.permit(proxy, &outbound).map_err(refusal)?;
            let mut fields = fields(&outbound.tenant, &outbound.target, "open");
            fields["decided_by"] = by.into();
            fields["secrets"] =
                json!(self.bound_secrets(&outbound).map(|(name, _)| name).collect::<Vec<_>>());
            // An answer that became a grant is revoked with it.
            let standing = self.allowance(&outbound.tenant.case).map_err(refusal)?.decide(&outbound.target);
            outbound.is_standing = standing.is_some_and(|by| by != "request");
            Ok((permit, self.record.open_connection(&outbound.tenant.case, fields).map_err(refusal)?))
        });
        match verdict {
            Ok((permit, ticket)) => {
                proxy
                    .connections
                    .borrow_mut()
                    .insert(number, Connection { ticket: Some(ticket), outbound: Some(outbound) });
                proxy.order(Order::Verdict(number, Ok(permit)));
            }
            Err(refusal) => {
                self.record_refusal(
                    &outbound.door,
                    &outbound.tenant,
                    fields(&outbound.tenant, &outbound.target, "refused"),
                    &refusal,
                );
                proxy.order(Order::Verdict(number, Err(refusal)));
            }
        }
    }

    fn bound_secrets<'a>(
        &self,
        Outbound { tenant, target, .. }: &'a Outbound,
    ) -> impl Iterator<Item = &'a (String, String)> {
        let is_bound = |name| {
            rules(&self.secrets.hosts(name).unwrap_or_default()).iter().any(|rule| rule.allows(target))
        };
        tenant.stand_ins.iter().filter(move |(name, _)| is_bound(name))
    }

    fn permit(&self, proxy: &Proxy, outbound: &Outbound) -> Result<Permit> {
        proxy.configure(&self.policy()?.network)?;
        let (names, stand_ins): (Vec<_>, Vec<_>) = self.bound_secrets(outbound).cloned().unzip();
        let values = self.secrets.values(&names)?.into_iter().zip(stand_ins);
        Ok(Permit {
            addresses: self.allowance(&outbound.tenant.case)?.addresses(&outbound.target),
            credentials: values.map(|((_, value), stand_in)| Credential { stand_in, value }).collect(),
        })
    }

    fn record_refusal(&self, door: &Door, tenant: &Tenant, fields: Value, refusal: &Refusal) {
        door.hint(refusal);
        match self.record.open_connection(&tenant.case, fields) {
            Ok(ticket) => self
                .record
                .close_connection(&ticket, &json!({ "reason": refusal.why, "sent": 0, "received": 0 })),
            Err(error) => tracing::error!("{error}"),
        }
    }

    pub(super) fn note_malformed(&self, door: u64, asked: String, why: String) {
        let Some(door) = self.network.doors.borrow().get(&door).cloned() else { return };
        let tenant = door.tenant.borrow().clone();
        let fields =
            json!({ "request": tenant.request, "direction": "out", "host": asked, "status": "refused" });
        self.record_refusal(&door, &tenant, fields, &Refusal { why, right: None });
    }

    pub(super) fn note_closed(&self, proxy: &Proxy, number: u64, closing: Closing) {
        let Some(Connection { ticket, outbound }) = proxy.connections.borrow_mut().remove(&number) else {
            return;
        };
        let Closing { address, sent, received, refusal, failure } = closing;
        if let Some((outbound, refusal)) = outbound.as_ref().zip(refusal.as_ref()) {
            outbound.door.hint(refusal);
        }
        let (status, reason) = match (refusal, failure) {
            (Some(refusal), _) => ("refused", Some(refusal.why)),
            (None, Some(failure)) => ("failed", Some(failure)),
            (None, None) => ("closed", None),
        };
        match ticket {
            Some(ticket) => self.record.close_connection(&ticket, &json!({ "status": status, "reason": reason, "address": address, "sent": sent, "received": received })),
            None => self.withdraw_card(proxy, outbound),
        }
    }

    /// Takes down the card of a connection that has given up, unless another waits for it.
    fn withdraw_card(&self, proxy: &Proxy, outbound: Option<Outbound>) {
        let Some(card) = outbound.and_then(|outbound| outbound.card) else { return };
        let waits = |other: &Connection| {
            other.outbound.iter().flat_map(|other| &other.card).any(|other| Rc::ptr_eq(other, &card))
        };
        if !proxy.connections.borrow().values().any(waits) {
            self.close_card(
                &card.ticket.id,
                Status::Cancelled,
                None,
                Some("its connection was given up".into()),
            );
        }
    }

    pub(super) fn abandon_connections(&self, proxy: &Proxy) {
        for Connection { ticket, outbound } in proxy.connections.take().into_values() {
            match ticket {
                Some(ticket) => self.record.close_connection(
                    &ticket,
                    &json!({ "status": Status::Unknown, "reason": "the proxy ended before it did" }),
                ),
                None => self.withdraw_card(proxy, outbound),
            }
        }
    }

    /// Cuts the connections whose rule or grant is gone. Reading the policy is what brings an air-gap into force.
    pub(super) fn review_connections(&self, proxy: &Proxy) {
        if self.policy().is_err() {
            return;
        }
        let mut judged = std::collections::HashMap::new();
        let standing: Vec<_> = (proxy.connections.borrow().iter())
            .filter_map(|(number, connection)| Some((*number, connection.outbound.as_ref()?)))
            .filter(|(_, outbound)| outbound.is_standing)
            .map(|(number, outbound)| (number, outbound.tenant.clone(), outbound.target.clone()))
            .collect();
        for (number, tenant, target) in standing {
            let allowance =
                judged.entry(tenant.request.clone()).or_insert_with(|| self.allowance(&tenant.case));
            if !allowance.as_ref().is_ok_and(|allowance| allowance.decide(&target).is_some()) {
                proxy.order(Order::Cut(number));
            }
        }
    }
}
