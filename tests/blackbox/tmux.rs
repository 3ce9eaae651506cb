//! A real terminal for one test: a tmux server of its own, with one pane.

use std::process::Command;

use crate::process::{Launch, wait_for};
use crate::world::World;

/// Its server, and with it the pane, ends when it is dropped.
pub struct Tmux<'a> {
    world: &'a World,
}

impl<'a> Tmux<'a> {
    /// Runs a bash script at 80×24, with `execgate` on its `PATH`. Afterwards the pane shows `ended STATUS`
    /// and whether the terminal's settings are as they were, and stays open.
    pub fn start(world: &'a World, script: &str) -> Self {
        let script = format!(
            r#"PATH=${{0%/*}}:$PATH; before=$(stty -g)
            {script}
            status=$?; [ "$(stty -g)" = "$before" ] && mode=restored || mode=changed
            echo "ended $status, terminal $mode"; exec sleep 120"#
        );
        let tmux = Self { world };
        let mut command = tmux.command(&["new-session", "-d", "-x", "80", "-y", "24", "bash", "-c", &script]);
        command.arg(world.binary()).finish().succeeded();
        tmux
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.world.command("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.world.outside.join("tmux.sock")).args(args);
        command
    }

    #[track_caller]
    fn call(&self, args: &[&str]) -> String {
        self.command(args).finish().succeeded().stdout
    }

    /// Presses a key, by tmux's name for it.
    pub fn press(&self, key: &str) {
        self.call(&["send-keys", key]);
    }

    pub fn type_text(&self, text: &str) {
        self.call(&["send-keys", "-l", text]);
    }

    /// Marked as a paste if the program has asked for that.
    pub fn paste(&self, text: &str) {
        self.call(&["set-buffer", text, ";", "paste-buffer", "-p"]);
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.call(&["resize-window", "-x", &columns.to_string(), "-y", &rows.to_string()]);
    }

    /// One of tmux's facts about the pane, such as `pane_tty`.
    pub fn fact(&self, name: &str) -> String {
        self.call(&["display-message", "-p", &format!("#{{{name}}}")]).trim().to_owned()
    }

    pub fn screen(&self) -> String {
        self.call(&["capture-pane", "-p", "-J"])
    }

    /// The screen with the escape sequences of its colours.
    pub fn styled_screen(&self) -> String {
        self.call(&["capture-pane", "-p", "-e"])
    }

    /// Waits until the screen shows all of `texts` at once, and returns it.
    #[track_caller]
    pub fn shows(&self, texts: &[&str]) -> String {
        wait_for(&format!("the terminal to show {texts:?}"), || {
            Some(self.screen()).filter(|screen| texts.iter().all(|text| screen.contains(text)))
        })
    }

    /// Waits for the script to end with this status and the terminal as it was.
    #[track_caller]
    pub fn ends_cleanly(&self, status: i32) {
        let screen = self.shows(&["ended ", ", terminal "]);
        assert!(screen.contains(&format!("ended {status}, terminal restored")), "{screen}");
        assert_eq!(
            [self.fact("alternate_on"), self.fact("cursor_flag"), self.fact("wrap_flag")],
            ["0", "1", "1"]
        );
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("the terminal showed:\n{}", self.command(&["capture-pane", "-p"]).finish().stdout);
        }
        self.command(&["kill-server"]).finish();
    }
}
