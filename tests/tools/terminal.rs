//! A real terminal: a tmux server of the test's own, with a shell in it.

use std::process::Command;

use crate::support::{Home, Outcome, poll};
use crate::tools::{BINARY, has};

pub struct Terminal<'a>(&'a Home);

impl<'a> Terminal<'a> {
    /// In the shell, `$GATE` is the binary.
    pub fn open(home: &'a Home, columns: u16, rows: u16) -> Option<Self> {
        if !has(Command::new("tmux").arg("-V").output().is_ok(), "tmux") {
            return None;
        }
        let terminal = Self(home);
        let (columns, rows) = (columns.to_string(), rows.to_string());
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            &columns,
            "-y",
            &rows,
            "PS1='ready> ' exec sh",
        ]);
        terminal.await_text("ready>");
        Some(terminal)
    }

    pub fn tmux(&self, args: &[&str]) -> String {
        let outcome = Outcome::of(self.command().args(args));
        assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
        outcome.stdout
    }

    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.press("Enter");
    }

    pub fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// Waits for a screen that `fits`, and returns it with each run of spaces as one.
    #[track_caller]
    pub fn await_screen(&self, what: &str, fits: impl Fn(&str) -> bool) -> String {
        let squeezed =
            || Vec::from_iter(self.screen().split(' ').filter(|w| !w.is_empty())).join(" ");
        match poll(|| Some(squeezed()).filter(|screen| fits(screen))) {
            Some(screen) => screen,
            None => panic!("the screen never showed {what}:\n{}", self.screen()),
        }
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) -> String {
        self.await_screen(text, |screen| screen.contains(text))
    }

    fn command(&self) -> Command {
        let mut command = self.0.command_for("tmux");
        command
            .env("GATE", BINARY)
            .env("LANG", "C.UTF-8")
            .env("SHELL", "/bin/sh");
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path("tmux"));
        command
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}
