//! What a command prints or saves, in case a shell is going to run it.

use std::rc::Rc;

use crate::arg::{Arg, Feed, HOLE, Origin};
use crate::judge::{Judge, MAX_PATHS};
use crate::options::Parsed;
use crate::paths::base_name;
use crate::syntax::decode_escapes;
use crate::tables::PROGRAMS;

impl Judge {
    pub(super) fn emit_output(&mut self, name: &str, args: &[Arg]) {
        let table = &PROGRAMS.output;
        let operands = || args.iter().filter(|arg| !arg.text.starts_with('-'));
        if table.downloads.has(name) {
            self.record_download(name, args);
            return self.emit(&Feed::unknown(Origin::Unseen));
        }
        if name == "tee" {
            let input = self.stdin.clone();
            operands().for_each(|file| self.record_write(file, &input, false));
            return self.emit(&input);
        }
        if self.stdout.is_none() {
            return;
        }
        let guess = |text: &str| Feed::of(Arg::guess(format!("{text}\n"), Origin::Local));
        let output = match (name, args) {
            ("echo", _) => echo(args),
            ("printf", _) => printf(args),
            ("true" | "false" | ":", _) => return,
            ("pwd", _) if let Some(folder) = self.folders.only() => guess(folder),
            ("which" | "realpath", [operand]) => guess(&operand.text),
            ("cat", []) => return self.emit(&self.stdin.clone()),
            ("cat", _) => {
                for file in args.iter().filter(|arg| arg.text == "-" || !arg.text.starts_with('-')) {
                    let content = self.content_of(file);
                    self.emit(&content);
                }
                Feed { origin: self.stdin.origin, ..Feed::default() }
            }
            _ if table.searches.has(name) => Feed::unknown(Origin::Search),
            _ if table.decoders.has(name) && Parsed::new(args, |_| false).has_any(&table.decode_flags) => {
                self.charge(self.stdin.text.len());
                let text =
                    (name == "base64").then_some(&self.stdin.text).and_then(|text| decode_base64(text));
                Feed::of(text.map_or(Arg::unknown(Origin::Unseen), |text| Arg::guess(text, Origin::Unseen)))
            }
            _ => {
                let read = args.iter().filter_map(|arg| arg.feed.as_ref()).map(|feed| feed.origin);
                Feed::unknown(read.fold(self.stdin.origin, Origin::max))
            }
        };
        self.emit(&output);
    }

    /// What reading `file` yields.
    pub fn content_of(&mut self, file: &Arg) -> Rc<Feed> {
        if file.is("-") || file.is("/dev/stdin") {
            return self.stdin.clone();
        }
        let known = file.feed.clone().or_else(|| self.written_to(file));
        known.unwrap_or_else(|| Rc::new(Feed { files: vec![file.clone()], ..Feed::unknown(Origin::Local) }))
    }

    pub(super) fn written_to(&mut self, file: &Arg) -> Option<Rc<Feed>> {
        if self.written.is_empty() || !self.charge_path(file) {
            return None;
        }
        self.folders.resolve(&file.text).find_map(|path| self.written.get(&path).cloned())
    }

    /// Remembers a guess at what `file` holds now.
    pub fn record_write(&mut self, file: &Arg, content: &Feed, appends: bool) {
        let is_device = file.text.starts_with("/dev/") && !file.text.starts_with("/dev/shm/");
        if is_device || self.written.len() > MAX_PATHS {
            return;
        }
        // Copying on every append would be quadratic, so a long file keeps only its latest addition.
        let earlier = self.written_to(file).filter(|earlier| appends && earlier.size() < 256);
        let mut whole = earlier.map_or(Feed::default(), |earlier| (*earlier).clone());
        if self.charge(content.size()) && self.charge_path(file) {
            whole.append(content);
            whole.files.clear();
            let whole = Rc::new(whole);
            self.written.extend(self.folders.resolve(&file.text).map(|path| (path, whole.clone())));
        }
    }

    fn record_download(&mut self, name: &str, args: &[Arg]) {
        let saves = if name == "wget" { ["-O", "--output-document"] } else { ["-o", "--output"] };
        let parsed = Parsed::new(args, |option| saves.contains(&option));
        let named = parsed.options.iter().filter(|option| saves.contains(&option.name.as_str()));
        let mut files: Vec<_> = named.filter_map(|option| option.value.clone()).collect();
        if files.is_empty() && (name == "wget" || parsed.has("-O") || parsed.has("--remote-name")) {
            files.extend(parsed.operands.iter().map(|url| Arg::new(base_name(&url.text))));
        }
        files.iter().for_each(|file| self.record_write(file, &Feed::unknown(Origin::Unseen), false));
    }
}

fn echo(args: &[Arg]) -> Feed {
    let is_option = |arg: &&Arg| {
        arg.text.strip_prefix('-').is_some_and(|it| !it.is_empty() && it.chars().all(|c| "neE".contains(c)))
    };
    let (options, words) = args.split_at(args.iter().take_while(is_option).count());
    let mut line = Arg::join(words);
    // Shells disagree on what `echo` does with a backslash.
    line.certain &= options.is_empty() && !line.text.contains('\\');
    if options.iter().any(|option| option.text.contains('e')) {
        line.text = decode_escapes(&line.text);
    }
    line.text.push('\n');
    Feed::of(line)
}

/// A guess that takes every conversion for `%s`.
fn printf(args: &[Arg]) -> Feed {
    /// The format is used again while arguments remain, which multiplies its length.
    const MOST_ROUNDS: usize = 16;
    let origin = args.iter().map(|arg| arg.origin).max().unwrap_or_default();
    let mut args = args.iter().skip_while(|arg| arg.is("--")).peekable();
    let format = decode_escapes(args.next().map_or("", |format| &format.text));
    let mut text = String::new();
    for _ in 0..MOST_ROUNDS {
        let mut pieces = format.split('%');
        text.extend(pieces.next());
        for piece in pieces {
            text.extend(args.next().map(|arg| arg.text.as_str()));
            text.extend(piece.split_once(|c: char| c.is_ascii_alphabetic()).map(|(_, after)| after));
        }
        if args.peek().is_none() || !format.contains('%') {
            break;
        }
    }
    Feed::of(Arg::guess(text, origin))
}

fn decode_base64(text: &str) -> Option<String> {
    const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let (mut bytes, mut bits, mut count) = (Vec::new(), 0_usize, 0);
    for digit in text.bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=') {
        bits = (bits & 0xff) << 6 | DIGITS.iter().position(|&known| known == digit)?;
        count += 6;
        if count >= 8 {
            count -= 8;
            bytes.push((bits >> count).to_le_bytes()[0]);
        }
    }
    String::from_utf8(bytes).ok().filter(|text| !text.is_empty() && !text.contains(HOLE))
}
