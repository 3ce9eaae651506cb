//! Frames and messages survive a round trip, and a card shows all of its command and nothing deceptive.

#![no_main]

use execgate_protocol::frame::{self, Kind};
use execgate_protocol::{Call, Card, Command, Event, Input, Opening, OperatorCall, Text, escape};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Kept apart from the renderer's own list, so that a gap in that one shows.
fn is_deceptive(c: char) -> bool {
    let is_unseen = matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{e0000}'..='\u{e0fff}');
    is_unseen || c.is_control() || c.is_whitespace() && c != ' '
}

/// The message in `body`, if there is one. Written again, it reads as the same.
fn message<T: Serialize + DeserializeOwned + std::fmt::Debug>(body: &[u8]) -> Option<T> {
    let message: T = serde_json::from_slice(body).ok()?;
    let (mut sent, mut received) = (Vec::new(), Vec::new());
    frame::encode(&mut sent, &message);
    assert_eq!(frame::read(&sent[..], &mut received).unwrap(), Kind::Message);
    let printed = escape::json(&message);
    assert!(!printed.contains(is_deceptive), "{printed:?}");
    let [received, printed] = [&received, printed.as_bytes()]
        .map(|json| format!("{:?}", serde_json::from_slice::<T>(json).unwrap()));
    assert_eq!(received, printed);
    // A reply is any JSON, and a fraction in that may be read a digit off.
    assert!(received.starts_with("Reply") || received == format!("{message:?}"), "{received}");
    Some(message)
}

fn render(card: &Card) {
    let (text, lines) = (card.to_text(false), card.lines());
    assert!(!text.contains(|c| c != '\n' && is_deceptive(c)), "{text:?}");
    assert_eq!(text.matches('\n').count(), 1 + lines.len(), "a field starts a line of its own");
    let barred = lines.iter().filter(|line| line.spans.len() > 1 && line.spans[0].1 == "│ ");
    let shown = barred.map(|line| line.spans[1..].iter().map(|(_, span)| &**span).collect::<String>());
    let command = card.command.strip_suffix('\n').unwrap_or(&card.command);
    assert!(shown.eq(command.split('\n').map(escape::line)), "{text}");
}

fn render_command(command: &Command) {
    let Ok(Event::Waiting(mut card)) = serde_json::from_str(include_str!("../seeds/protocol/card.json"))
    else {
        panic!("the seed must be a card")
    };
    (card.command, card.language) = (command.shown(), command.language().into());
    card.because = card.command.split(';').take(4).map(String::from).collect();
    render(&card);
}

fn read_as_each_message(body: &[u8]) {
    message::<Input>(body);
    message::<Opening<OperatorCall>>(body);
    if let Some(Opening { call: Call::Run { request, .. } | Call::Check { request }, .. }) = message(body) {
        render_command(&request.command);
    }
    if let Some(Event::Waiting(card)) = message(body) {
        render(&card);
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // A mutation seldom keeps a frame's length right, so the input is also taken as one body and as one script.
    read_as_each_message(data);
    if data.starts_with(b"#") {
        render_command(&Command::Shell(Text(data.into())));
    }

    let mut rest = data;
    while let Some((header, after)) = rest.split_first_chunk()
        && let Ok((kind, length)) = frame::parse_header(*header)
        && let Some(body) = after.get(..length)
    {
        assert_eq!(frame::header(kind, length), *header);
        let mut read = Vec::new();
        assert_eq!((frame::read(&mut rest, &mut read).unwrap(), &*read), (kind, body));
        read_as_each_message(body);
    }
});
