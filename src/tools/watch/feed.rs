//! Following a gate, and finding it again when it restarts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc::Sender;
use tokio::time::Instant;

use crate::audit::{Event, parse_record};
use crate::supervisor::control::{Client, Status};

/// News for the screen.
pub(super) enum Update {
    /// The records that follow are of a gate that has newly started.
    Started,
    Record(Bytes),
    Status(Client, Box<Status>),
    /// No gate answers, for this reason.
    Lost(String),
    Notice(String),
}

/// The gate that was followed last.
struct Followed {
    status: Status,
    seq: u64,
    /// The gates that ran beside it, none of which is its successor.
    others: Vec<PathBuf>,
}

const RETRY: Duration = Duration::from_millis(250);
/// For the counts and the time that a question has left.
const REFRESH: Duration = Duration::from_secs(1);
/// After an `approval` record. A burst of them shares one refresh.
const PROMPT_REFRESH: Duration = Duration::from_millis(20);

pub(super) async fn follow(socket: Option<PathBuf>, updates: Sender<Update>) {
    let mut followed = None;
    loop {
        let cause = match stream(socket.as_deref(), &mut followed, &updates).await {
            Ok(()) => STOPPED.into(),
            Err(error) => error.to_string().replace('\n', " "),
        };
        let _ = updates.send(Update::Lost(cause)).await;
        tokio::time::sleep(RETRY).await;
    }
}

const STOPPED: &str = "the gate has stopped";

async fn stream(
    socket: Option<&Path>,
    followed: &mut Option<Followed>,
    updates: &Sender<Update>,
) -> anyhow::Result<()> {
    let client = match (socket, &followed) {
        (None, Some(followed)) => followed.successor().await?,
        _ => Client::find(socket).await?,
    };
    let status = client.status().await?;
    let is_same =
        |old: &Followed| (&old.status.started, old.status.pid) == (&status.started, status.pid);
    let followed = match followed.take().filter(is_same) {
        Some(same) => followed.insert(same),
        None => {
            updates.send(Update::Started).await?;
            followed.insert(Followed {
                status,
                seq: 0,
                others: Vec::new(),
            })
        }
    };
    let mut records = client.records(followed.seq).await?;
    let mut refresh = Instant::now();
    loop {
        tokio::select! {
            // Questions matter more than a flood of records.
            biased;
            () = tokio::time::sleep_until(refresh) => {
                let running = Client::all();
                let status = client.status().await?;
                // The gate has answered since, so none of these has taken its place.
                let sockets = running.iter().map(Client::socket);
                followed.others = sockets.filter(|&s| s != client.socket()).map(Into::into).collect();
                updates.send(Update::Status(client.clone(), status.into())).await?;
                refresh = Instant::now() + REFRESH;
            }
            line = records.next_line() => {
                let Some(line) = line? else {
                    return Ok(());
                };
                parse_record(&line, |record| {
                    followed.seq = match record.event {
                        Event::Missed(missed) => missed.to,
                        _ => record.seq,
                    };
                    if let Event::Approval(_) = record.event {
                        refresh = refresh.min(Instant::now() + PROMPT_REFRESH);
                    }
                })?;
                updates.send(Update::Record(line)).await?;
            }
        }
    }
}

impl Followed {
    /// The same gate, or a new one on its port or in its folder, or a new one that runs alone.
    async fn successor(&self) -> anyhow::Result<Client> {
        let running = Client::all();
        let mut best = None;
        for client in running
            .iter()
            .filter(|c| !self.others.iter().any(|o| o == c.socket()))
        {
            let Ok(status) = client.status().await else {
                continue;
            };
            let likeness = [
                status.session == self.status.session,
                status.listen.is_some() && status.listen == self.status.listen,
                (&status.mode, &status.folder) == (&self.status.mode, &self.status.folder),
                running.len() == 1,
            ];
            if likeness.contains(&true) && best.as_ref().is_none_or(|(most, _)| likeness > *most) {
                best = Some((likeness, client.clone()));
            }
        }
        best.map(|(_, client)| client)
            .ok_or_else(|| anyhow::anyhow!(STOPPED))
    }
}
