//! Shows a card on the terminal that the request came from, and takes the answer there.

use execgate_client::{Client, Result};
use execgate_protocol::{Always, Card, GrantInfo, GrantKind, Lasts, OperatorCall};
use rustix::stdio::{stderr, stdin};
use rustix::termios::{self, QueueSelector};

use crate::{output, terminal};

pub fn is_possible() -> bool {
    termios::isatty(stdin()) && termios::isatty(stderr()) && !terminal::is_in_background()
}

pub fn show(card: &Card) -> Result<()> {
    output::write(stderr(), card.to_text(output::has_colour(stderr())).as_bytes())?;
    ask(card)
}

fn ask(card: &Card) -> Result<()> {
    let offers = [(&card.exact, ", e = exact"), (&card.family, ", f = family")];
    let offers: String =
        offers.into_iter().filter(|(offer, _)| offer.is_some()).map(|(_, words)| words).collect();
    let lasting = if offers.is_empty() { String::new() } else { format!(" ({})", Lasts::default()) };
    // What was typed before the question appeared does not answer it.
    let _ = termios::tcflush(stdin(), QueueSelector::IFlush);
    output::write(stderr(), format!("Approve? y = once, n [REASON] = deny{offers}{lasting}: ").as_bytes())
}

/// Acts on a line that the operator typed. Returns whether the question is still open.
pub fn take_answer(client: &Client, card: &Card, line: &str) -> Result<bool> {
    let (word, reason) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
    let id = card.id.clone();
    let always = |kind| Some(Always { kind, lasts: Lasts::default() });
    let call = match &*word.to_ascii_lowercase() {
        "n" | "no" => OperatorCall::Deny { id, reason: (!reason.is_empty()).then(|| reason.into()) },
        _ if line.is_empty() => OperatorCall::Deny { id, reason: None },
        _ if !reason.is_empty() => return ask(card).map(|()| true),
        "y" | "yes" => OperatorCall::Approve { id, always: None },
        "e" | "exact" if card.exact.is_some() => {
            OperatorCall::Approve { id, always: always(GrantKind::Exact) }
        }
        "f" | "family" if card.family.is_some() => {
            OperatorCall::Approve { id, always: always(GrantKind::Family) }
        }
        _ => return ask(card).map(|()| true),
    };
    match client.ask::<Option<GrantInfo>>(&call) {
        Ok(Some(grant)) => output::say(&format!("saved grant {}: {}", grant.id, grant.wording)),
        Ok(None) => {}
        Err(error) => output::say(&error.0),
    }
    Ok(false)
}
