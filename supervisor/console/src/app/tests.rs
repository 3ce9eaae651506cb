use std::time::Duration;

use execgate_protocol::{Card, Class, GrantKind, Job, Lasts, Queued, Rights, Status};
use ratatui::Terminal;
use ratatui::backend::TestBackend;

use super::*;

pub fn card(id: &str, command: &str) -> Card {
    Card {
        id: id.into(),
        command: command.into(),
        language: "bash".into(),
        cwd: "/project".into(),
        workspace: "/project".into(),
        client: "test".into(),
        uid: 1000,
        session: "default".into(),
        profile: "default".into(),
        manner: Vec::new(),
        class: Class::Act,
        labels: Vec::new(),
        findings: Vec::new(),
        because: Vec::new(),
        rights: Rights::default(),
        script_files: Vec::new(),
        expires_ms: 0,
        exact: Some("this very command in this folder".into()),
        family: None,
        preview: None,
    }
}

/// The console's loop, with a clock and a supervisor that the test controls.
struct Desk {
    app: App,
    now: Instant,
    size: (u16, u16),
    command: String,
}

impl Desk {
    fn new(ids: &[&str], command: &str) -> Self {
        let mut desk =
            Self { app: App::default(), now: Instant::now(), size: (80, 24), command: command.into() };
        desk.queue(ids);
        desk
    }

    fn queue(&mut self, ids: &[&str]) {
        let queued = |id: &&str| Queued {
            id: id.to_string(),
            class: Class::Act,
            is_previewed: false,
            command: "make".into(),
        };
        let job = Job {
            published: Vec::new(),
            client: "cli".into(),
            id: "job".into(),
            command: "sleep 9".into(),
            workspace: "/project".into(),
            session: "default".into(),
            started_ms: 0,
            status: Status::Running,
            exit_code: None,
        };
        let board = Board { waiting: ids.iter().map(queued).collect(), jobs: vec![job], ..Board::default() };
        self.app.update(Input::Board(board));
        self.draw();
    }

    fn draw(&mut self) -> String {
        if let Some(id) = self.app.card_to_fetch() {
            let sheet = Sheet::new(card(&id, &self.command));
            self.app.update(Input::Fetched(id, Ok(Box::new(sheet))));
        }
        let mut terminal = Terminal::new(TestBackend::new(self.size.0, self.size.1)).unwrap();
        let mut seen = Seen::default();
        terminal.draw(|frame| seen = crate::view::draw(frame, &mut self.app, self.now)).unwrap();
        self.app.drawn(seen, self.now);
        terminal.backend().buffer().content.iter().map(|cell| cell.symbol()).collect()
    }

    fn press(&mut self, after_ms: u64, key: Key) -> Option<Order> {
        self.now += Duration::from_millis(after_ms);
        let order = self.app.update(Input::Key(key, self.now));
        self.draw();
        order
    }
}

const Y: Key = Key::Char('y');

fn approval(id: &str) -> Option<Order> {
    Some(Order::Approve { id: id.into(), always: None })
}

#[test]
fn a_key_counts_once_the_card_has_been_on_screen_and_only_once() {
    for key in [Y, Key::Char('a')] {
        let mut desk = Desk::new(&["1"], "make");
        assert_eq!(desk.press(400, key.clone()), None);
        assert_eq!(desk.press(800, key.clone()), approval("1"));
        assert_eq!(desk.press(800, key), None);
    }
}

#[test]
fn a_key_is_judged_by_when_it_was_pressed_not_by_when_it_is_handled() {
    let mut desk = Desk::new(&[], "make");
    let pressed = desk.now;
    desk.now += Duration::from_secs(5);
    desk.queue(&["1"]);
    assert_eq!(desk.app.update(Input::Key(Y, pressed)), None);
    assert_eq!(desk.press(800, Y), approval("1"));
}

#[test]
fn a_held_key_does_not_carry_over_to_the_next_card() {
    let mut desk = Desk::new(&["1", "2"], "make");
    assert_eq!(desk.press(1000, Y), approval("1"));
    desk.queue(&["2"]);
    assert_eq!(desk.press(660, Y), None);
    assert!((0..100).all(|_| desk.press(40, Y).is_none()));
    assert_eq!(desk.press(800, Y), approval("2"));
}

#[test]
fn pasted_and_stray_text_answers_nothing() {
    let mut desk = Desk::new(&["1"], "make");
    assert_eq!(desk.press(1000, Key::Paste("y".into())), None);
    desk.now += Duration::from_secs(1);
    assert!("today any".chars().all(|c| desk.press(150, Key::Char(c)).is_none()));
    assert_eq!(desk.app.dialog, None);
}

#[test]
fn the_selection_follows_its_id_and_a_replacement_starts_afresh() {
    let mut desk = Desk::new(&["1", "2"], "make");
    desk.now += Duration::from_secs(1);
    desk.queue(&["3", "2", "1"]);
    assert_eq!(desk.press(1, Y), approval("1"));
    desk.queue(&["3", "2"]);
    desk.now += Duration::from_secs(1);
    desk.queue(&["3"]);
    assert_eq!(desk.press(1, Y), None);
    assert_eq!(desk.press(800, Y), approval("3"));
}

#[test]
fn a_reason_is_edited_and_goes_to_its_own_request() {
    let mut desk = Desk::new(&["1"], "make");
    desk.press(1000, Key::Char('d'));
    desk.queue(&["2", "1"]);
    for key in [Y, Key::EraseAll, Key::Paste("not\nnow".into()), Key::Char('q'), Key::Erase] {
        assert_eq!(desk.press(50, key), None);
    }
    assert_eq!(
        desk.press(50, Key::Enter),
        Some(Order::Deny { id: "1".into(), reason: Some("not now".into()) })
    );
}

#[test]
fn a_reason_whose_request_has_left_reaches_no_other() {
    let mut desk = Desk::new(&["1", "2"], "make");
    desk.press(1000, Key::Char('n'));
    desk.queue(&["2"]);
    assert!(desk.draw().contains("Request 1 is no longer waiting"));
    assert_eq!([Y, Y, Key::Enter].map(|key| desk.press(2000, key)), [None, None, None]);
    assert_eq!(desk.press(10, Y), None);
    assert_eq!(desk.press(800, Y), approval("2"));
}

#[test]
fn approval_waits_for_the_end_of_the_card() {
    let mut desk = Desk::new(&["1"], &"make\n".repeat(100));
    assert!(desk.draw().contains("more lines below"));
    assert_eq!(desk.press(1000, Y), None);
    desk.press(1000, Key::Char('e'));
    assert_eq!(desk.app.dialog, None);
    desk.press(1000, Key::End);
    desk.press(10, Key::Home);
    assert_eq!(desk.press(10, Y), approval("1"));
}

#[test]
fn a_grant_is_worded_and_confirmed_before_it_is_saved() {
    let mut desk = Desk::new(&["1"], "make");
    desk.press(1000, Key::Char('f'));
    assert!(desk.draw().contains("No family grant"));
    desk.press(1000, Key::Char('e'));
    assert!(desk.draw().contains("Allow this very command in this folder, for this session."));
    assert_eq!(desk.press(10, Key::Enter), None);
    desk.press(1000, Key::Next);
    let always = Some(Always { kind: GrantKind::Exact, lasts: Lasts::Seconds(3600) });
    assert_eq!(desk.press(10, Key::Enter), Some(Order::Approve { id: "1".into(), always }));
}

#[test]
fn a_failed_answer_is_reported_and_can_be_given_again() {
    let mut desk = Desk::new(&["1"], "make");
    let order = desk.press(1000, Y).unwrap();
    desk.app.update(Input::CarriedOut(order, Err(Error("disk\x1b full".into()))));
    assert!(desk.draw().contains(r"disk\x1b full"));
    assert_eq!(desk.press(1000, Y), approval("1"));
}

#[test]
fn a_card_out_of_sight_takes_no_answer() {
    let mut desk = Desk::new(&["1"], "make");
    desk.press(1000, Key::Next);
    assert_eq!(desk.press(1000, Y), None);
    desk.press(1000, Key::Char('x'));
    assert_eq!(desk.press(100, Y), Some(Order::Kill { id: "job".into() }));
    desk.size = (20, 5);
    desk.press(1000, Key::Previous);
    assert_eq!(desk.press(1000, Y), None);
}

#[test]
fn every_screen_draws_at_every_size() {
    for key in [Key::Other, Key::Next, Key::Char('n'), Key::Char('e'), Key::Char('?')] {
        let mut desk = Desk::new(&["1", "2"], "echo 日本語 and some more words to wrap");
        desk.press(1000, key);
        for width in [0, 1, 2, 11, 39, 40, 41, 80, 119, 120] {
            for height in 0..16 {
                desk.size = (width, height);
                let screen = desk.draw();
                assert!(width < 80 || height == 0 || screen.contains("execgate"), "{screen}");
            }
        }
    }
}
