//! A run under an interactive shell, in a tmux server of the test's own.

use crate::sandbox::fixture::{Fixture, python, succeeded};
use crate::support::{Outcome, poll};

pub struct Terminal<'a>(&'a Fixture);

impl<'a> Terminal<'a> {
    pub fn open(fixture: &'a Fixture) -> Self {
        let terminal = Self(fixture);
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            "120",
            "-y",
            "50",
            "PS1='ready> ' exec bash --norc",
        ]);
        terminal.await_text("ready>");
        terminal
    }

    pub fn tmux(&self, words: &[&str]) -> String {
        succeeded(Outcome::of(
            self.0
                .as_user("tmux")
                .env("SHELL", "/bin/sh")
                .args(["-S", "tmux.sock"])
                .args(words),
        ))
    }

    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", line, "Enter"]);
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) {
        let screen = || self.tmux(&["capture-pane", "-p"]);
        let shown = poll(|| screen().contains(text).then_some(()));
        assert!(shown.is_some(), "no `{text}` in\n{}", screen());
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self
            .0
            .as_user("tmux")
            .args(["-S", "tmux.sock", "kill-server"])
            .status();
    }
}

#[test]
fn resize_suspend_and_interrupt_work() {
    needs!("tmux", "bash", "python3");
    let fixture = Fixture::new("");
    let script = "
signal.signal(signal.SIGWINCH, lambda *_: print('columns', os.get_terminal_size().columns))
print('started on', os.ttyname(0), 'beside', os.listdir('/dev/pts'))
for line in sys.stdin:
    if line == 'suspend\\n':
        signal.raise_signal(signal.SIGTSTP)
    print('heard', line)";
    fixture.home.write("project/app.py", python(script));
    let terminal = Terminal::open(&fixture);
    terminal.enter("cd project; egressgate run -- python3 app.py");
    terminal.await_text("started on /dev/console beside ['ptmx']");
    terminal.tmux(&["resize-window", "-x", "99"]);
    terminal.await_text("columns 99");

    terminal.tmux(&["send-keys", "C-z"]);
    terminal.await_text("Stopped");
    terminal.enter("clear; fg");
    terminal.enter("again");
    terminal.await_text("heard again");

    terminal.enter("suspend");
    terminal.await_text("Stopped");
    terminal.enter("fg; echo status $?");
    terminal.await_text("heard suspend");
    terminal.tmux(&["send-keys", "C-c"]);
    terminal.await_text("KeyboardInterrupt");
    terminal.await_text("0 allowed");
}

#[test]
fn a_shell_inside_has_job_control_and_gives_the_terminal_back() {
    needs!("tmux", "bash");
    let fixture = Fixture::new("");
    fixture.home.write("outer.sh", "PS1='inner> ' egressgate run -- bash --norc; echo status $?; read -r line; echo \"then $line\"");
    let terminal = Terminal::open(&fixture);
    terminal.enter("sh outer.sh");
    terminal.await_text("inner>");
    terminal.enter("sh -c 'echo sleep$?; exec sleep 60'");
    terminal.await_text("sleep0");
    terminal.tmux(&["send-keys", "C-z"]);
    terminal.await_text("Stopped");
    terminal.enter("kill -9 %1; wait -f %1; exit 7");
    terminal.await_text("status 7");
    terminal.enter("typed");
    terminal.await_text("then typed");
}

#[test]
fn nothing_can_be_typed_into_the_terminal() {
    needs!("python3");
    let script = "
import fcntl, termios
os.setsid()
_, terminal = os.openpty()
fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
print(refused(fcntl.ioctl, terminal, termios.TIOCSTI, b'x'), flush=True)
with_high_bits = ctypes.c_ulong(termios.TIOCSTI | 1 << 32)
print(libc.ioctl(terminal, with_high_bits, b'x'), flush=True)
os._exit(0)";
    assert_eq!(Fixture::new("").python(script), "ENOSYS\n-1\n");
}
