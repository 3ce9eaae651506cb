//! Redirections. Each one that opens a file is a part of its own.

use std::rc::Rc;

use execgate_protocol::Class;

use crate::Part;
use crate::arg::{Arg, Feed, Origin};
use crate::judge::Judge;
use crate::places::is_harmless_device;
use crate::syntax::{Descriptor, Item, Kind, Operation, Program, Redirect, is_number};
use crate::tables::Place;

/// Where a command's standard input and output lead.
#[derive(Default)]
struct Streams {
    stdin: Option<Rc<Feed>>,
    stdout: Vec<(Arg, Operation)>,
}

impl Judge {
    pub(super) fn redirected(
        &mut self,
        program: &Program,
        redirects: &[&Item],
        body: impl FnOnce(&mut Self),
    ) {
        if redirects.is_empty() {
            return body(self);
        }
        let (start, consumers) = (self.parts.len(), self.consumers.len());
        let mut streams = Streams::default();
        for item in redirects {
            if let Kind::Redirect(redirect) = &item.kind {
                self.redirect(redirect, program.text(&item.span), &mut streams);
            }
        }
        let own_parts = self.parts.len() - start;
        let waiting = self.consumers.split_off(consumers.min(self.consumers.len()));
        let stdin = streams.stdin.unwrap_or_else(|| self.stdin.clone());
        let mut output = self.capture(|judge| judge.with_stdin(stdin, body));
        self.parts[start..].rotate_left(own_parts);

        let only_here_text =
            |item: &&Item| matches!(&item.kind, Kind::Redirect(it) if it.operation == Operation::Here);
        output.certain &= redirects.iter().all(only_here_text);
        let consumers = self.consumers.len();
        self.consumers.extend(waiting);
        self.feed_consumers(consumers, Some(&output));
        if streams.stdout.is_empty() {
            return self.emit(&output);
        }
        self.emit(&Feed::default());
        for (file, operation) in streams.stdout {
            self.record_write(&file, &output, operation == Operation::Append);
        }
    }

    /// Judges the `>(...)` substitutions from index `from` on, with `input` as what they read.
    pub(super) fn feed_consumers(&mut self, from: usize, input: Option<&Feed>) {
        if self.consumers.len() <= from {
            return;
        }
        let input =
            input.map_or(Feed::unknown(Origin::Local), |input| Feed { certain: false, ..input.clone() });
        self.charge(input.size());
        let input = Rc::new(input);
        for program in self.consumers.split_off(from) {
            self.with_stdin(input.clone(), |judge| drop(judge.substitution(&program)));
        }
    }

    fn redirect(&mut self, redirect: &Redirect, text: &str, streams: &mut Streams) {
        if redirect.descriptor == Descriptor::Variable {
            self.not_understood(text);
            self.altered = true;
        }
        let is_on = |number| [Descriptor::Default, Descriptor::Number(number)].contains(&redirect.descriptor);
        if redirect.operation == Operation::Here {
            let content = self.expand_value(&redirect.target, text);
            if is_on(0) {
                streams.stdin = Some(Rc::new(Feed::of(content)));
            }
            return;
        }
        let mut targets = Vec::new();
        self.expand(&redirect.target, text, &mut targets);
        for target in targets {
            let is_descriptor =
                target.literal().is_some_and(|it| it == "-" || is_number(it.trim_end_matches('-')));
            match redirect.operation {
                Operation::DuplicateInput | Operation::DuplicateOutput if is_descriptor => {
                    if redirect.descriptor == Descriptor::Number(0) || text.starts_with('<') {
                        streams.stdin = Some(Rc::new(Feed::unknown(self.stdin.origin)));
                    }
                }
                Operation::Read | Operation::DuplicateInput => {
                    self.read_from(&target, text);
                    if is_on(0) {
                        streams.stdin = Some(self.content_of(&target));
                    }
                }
                operation => {
                    self.write_to(&target, operation, text);
                    if redirect.descriptor == Descriptor::Number(0) {
                        streams.stdin = Some(self.content_of(&target));
                    } else if is_on(1) && !target.is("/dev/stdout") {
                        streams.stdout.push((target, operation));
                    }
                }
            }
        }
    }

    fn read_from(&mut self, source: &Arg, text: &str) {
        let part = self.push(Part::new(text, Class::Act));
        let mut needs = Vec::new();
        if self.need_inside(source, &mut needs).is_some() {
            // Whether the command is a read is for its own part to say.
            let outer = (std::mem::take(&mut self.altered), std::mem::take(&mut self.in_background));
            self.grant_read(part, None, needs);
            (self.altered, self.in_background) = outer;
        } else if self.is_place(source, Place::Network) {
            self.parts[part].add_label("raw-socket");
        }
    }

    fn write_to(&mut self, target: &Arg, operation: Operation, text: &str) {
        // Opening `/dev/stdin` to write reopens whatever file is being read.
        if is_harmless_device(target) && !target.is("/dev/stdin") || target.feed.is_some() {
            return;
        }
        let part = self.push(Part::new(text, Class::Act));
        self.label_write(part, target, operation == Operation::Append);
        // Bash expands the file name of `>&` a second time.
        if operation == Operation::DuplicateOutput
            && target.literal().is_none_or(|it| it.contains(['$', '`', '(']))
        {
            self.parts[part].add_label("not-understood");
        }
    }
}
