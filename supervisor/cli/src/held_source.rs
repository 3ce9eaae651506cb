//! In review mode a script's file is read from the session's copy, where the session may have written it.

use std::path::Path;

use execgate_client::{Client, Received, Result, cannot, request::variables};
use execgate_protocol::{
    Call, Command, Event, FileAction, FileCommand, Filtering, Input, Mode, Rights, Streams, Text, Welcome,
};
use sandbox_profiles::environment;

use crate::arguments::Context;
use crate::{request, review};

const LARGEST: usize = 1 << 20;

/// Absent if the real file is the one that the request would see.
pub fn read(client: &Client, path: &Path, context: &Context) -> Result<Option<Text>> {
    let failed = |why: &str| cannot(format!("read {} on the copy", path.display()))(why.trim());
    let workspace = request::locate(&context.place)?.0.workspace;
    let spellings = [std::path::absolute(path).map(|path| review::tidy(&path)), path.canonicalize()];
    let Some(inside) = spellings.into_iter().flatten().find(|path| path.starts_with(&workspace)) else {
        return Ok(None);
    };
    let is_on_copy = match context.mode.map(Mode::from) {
        Some(Mode::Review) => true,
        Some(_) if client.is_operator() => false,
        _ => client.call(&Call::Hello)?.reply::<Welcome>()?.is_in_review,
    };
    if !is_on_copy {
        return Ok(None);
    }
    let action = FileAction::Read { skip: 0, lines: None };
    let command = Command::File(FileCommand { path: inside.into_os_string().into(), action });
    let mut request = Box::new(request::build(command, context)?);
    request.rights = Rights::default();
    let streams = Streams { output: Filtering::Raw, wait_ms: 1000, ..Streams::default() };
    let mut exchange = client.call_as_best(Call::Run { request, streams })?;
    let (mut source, mut complaint) = (Vec::new(), String::new());
    while source.len() <= LARGEST {
        match exchange.receive()? {
            Received::Stdout(bytes) => source.extend(bytes),
            Received::Stderr(bytes) => complaint += &String::from_utf8_lossy(bytes),
            Received::Event(Event::NeedEnv(names)) => {
                exchange.send(&Input::Env(variables(|name| environment::allows(&names, name))))
            }
            // Leaving withdraws the card.
            Received::Event(Event::Waiting(_)) => return Err(failed("that is no plain read")),
            Received::Event(Event::Done(outcome)) if outcome.exit_code == Some(0) => {
                return Ok(Some(Text(source)));
            }
            Received::Event(Event::Done(outcome)) => {
                return Err(failed(&outcome.reason.unwrap_or(complaint)));
            }
            _ => {}
        }
    }
    Err(failed("it is over the limit of 1 MiB for a script"))
}
