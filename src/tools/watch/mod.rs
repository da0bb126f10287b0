//! A terminal view of one gate: its decisions, totals by host, and the questions that wait.

mod feed;
mod history;
mod queue;
mod screen;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::crossterm::execute;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::feed::Update;
use self::history::History;
use self::queue::Queue;
use crate::audit::parse_record;
use crate::supervisor::approvals::{Answered, Span};
use crate::supervisor::control::{Client, ClientError, Status};

/// All that the screen shows.
#[derive(Default)]
struct App {
    /// The gate, while it answers.
    gate: Option<(Client, Status)>,
    /// Why there is no gate, or what came of the last key.
    notice: String,
    history: History,
    queue: Queue,
    shows_refusals_only: bool,
}

/// The screen is drawn no more often, however busy the gate is.
const FRAME: Duration = Duration::from_millis(50);
/// Beyond this the gate's stream waits, and later says what was missed.
const MAX_UPDATES: usize = 1024;

/// Takes over the terminal until the user quits, and follows the gate at `socket` or the only one.
pub async fn watch(socket: Option<PathBuf>) -> anyhow::Result<()> {
    if let Err(error @ ClientError::SeveralGates(_)) = Client::find(socket.as_deref()).await {
        return Err(error.into());
    }
    let mut terminal = ratatui::try_init()?;
    // Pasted text must not count as answers.
    let _ = execute!(io::stdout(), event::EnableBracketedPaste);
    let outcome = attend(&mut terminal, socket).await;
    let _ = execute!(io::stdout(), event::DisableBracketedPaste);
    let _ = ratatui::try_restore();
    // Dropping it would print an error, and so panic, if the terminal has gone.
    let _ = terminal.show_cursor();
    std::mem::forget(terminal);
    outcome
}

async fn attend(terminal: &mut DefaultTerminal, socket: Option<PathBuf>) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (sender, mut updates) = mpsc::channel(MAX_UPDATES);
    let _feed = AbortOnDropHandle::new(tokio::spawn(feed::follow(socket, sender.clone())));
    let (input_sender, mut inputs) = mpsc::channel(1);
    std::thread::spawn(move || {
        while event::read().is_ok_and(|input| input_sender.blocking_send(input).is_ok()) {}
    });
    let mut frames = tokio::time::interval(FRAME);
    frames.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let (mut app, mut is_stale) = (App::default(), true);
    loop {
        tokio::select! {
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            _ = frames.tick(), if is_stale => {
                terminal.draw(|frame| screen::draw(frame, &app))?;
                app.queue.mark_shown();
                is_stale = false;
                continue;
            }
            Some(update) = updates.recv() => app.apply(update),
            input = inputs.recv() => match input {
                None => return Ok(()),
                Some(Event::Key(key)) if key.kind == KeyEventKind::Press => {
                    if is_quit(key) {
                        return Ok(());
                    }
                    app.press(key, &sender);
                }
                Some(_) => {}
            },
        }
        is_stale = true;
    }
}

impl App {
    fn apply(&mut self, update: Update) {
        match update {
            Update::Started => self.history.restart(),
            Update::Record(line) => drop(parse_record(&line, |record| self.history.add(&record))),
            Update::Status(client, status) => {
                if self.gate.is_none() {
                    self.notice.clear();
                }
                self.queue.refresh(Some(&status));
                self.gate = Some((client, *status));
            }
            Update::Lost(cause) => {
                self.queue.refresh(None);
                (self.gate, self.notice) = (None, cause);
            }
            Update::Notice(notice) => self.notice = notice,
        }
    }

    fn press(&mut self, key: KeyEvent, updates: &mpsc::Sender<Update>) {
        let answer = match key.code {
            _ if !key.modifiers.is_empty() => return,
            KeyCode::Up | KeyCode::Char('k') => return self.queue.step(-1),
            KeyCode::Down | KeyCode::Char('j') => return self.queue.step(1),
            KeyCode::Char('f') => return self.shows_refusals_only ^= true,
            KeyCode::Char('r') => return self.call(updates, reset),
            KeyCode::Char('o' | 'y') => Some(Span::Once),
            KeyCode::Char('s') => Some(Span::Session),
            KeyCode::Char('a') => Some(Span::Always),
            KeyCode::Char('d' | 'n') => None,
            _ => return,
        };
        match self.queue.take_answer() {
            Ok(id) => self.call(updates, async move |client: Client| {
                Ok(outcome(&match answer {
                    Some(span) => client.approve(&id, span).await?,
                    None => client.deny(&id, None).await?,
                }))
            }),
            Err(cause) if self.gate.is_some() => self.notice = cause.into(),
            Err(_) => {}
        }
    }

    /// Calls the gate without holding up the screen.
    fn call<F>(&self, updates: &mpsc::Sender<Update>, call: impl FnOnce(Client) -> F)
    where
        F: Future<Output = Result<String, ClientError>> + Send + 'static,
    {
        if let Some((client, _)) = &self.gate {
            let (call, updates) = (call(client.clone()), updates.clone());
            tokio::spawn(async move {
                let notice = call.await.unwrap_or_else(|error| error.to_string());
                let _ = updates.send(Update::Notice(notice)).await;
            });
        }
    }
}

async fn reset(client: Client) -> Result<String, ClientError> {
    Ok(match client.reset().await? {
        true => "Automatic review has resumed.".into(),
        false => "Automatic review had not stopped.".into(),
    })
}

fn outcome(answered: &Answered) -> String {
    let file = answered
        .file
        .iter()
        .map(|file| format!("; added to {file}"));
    let warning = answered
        .warning
        .iter()
        .map(|warning| format!("; {warning}"));
    let rest: String = warning.chain(file).collect();
    format!("{}: {}{rest}", answered.outcome, answered.covers)
}

fn is_quit(key: KeyEvent) -> bool {
    match key.code {
        KeyCode::Char('c') => key.modifiers == KeyModifiers::CONTROL,
        code => code == KeyCode::Char('q'),
    }
}
