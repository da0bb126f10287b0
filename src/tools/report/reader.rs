//! Lines of a log as records.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

const LOG_VERSION: u64 = 1;

/// No record comes near this, since a request's head is limited to 64 KiB.
const MAX_LINE: u64 = 1 << 20;

/// The fields of a log record that a summary uses. Those that its event lacks are empty.
#[derive(Default, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "docs/log.md describes each field")]
pub struct Record<'a> {
    v: u64,
    #[serde(borrow)]
    pub event: Cow<'a, str>,
    #[serde(borrow)]
    pub time: Cow<'a, str>,
    #[serde(borrow)]
    pub session: Cow<'a, str>,
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    #[serde(borrow)]
    pub decision: Cow<'a, str>,
    pub reason: Option<String>,
    pub expected: bool,
    pub protocol: Option<String>,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub credentials: Vec<String>,
    pub status: Option<u16>,
    pub bytes_up: u64,
    pub bytes_down: u64,
    pub error: Option<String>,
    pub outcome: Option<String>,
    pub by: Option<String>,
}

/// Why a line is not a record.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The gate was killed, or its disk filled, while it wrote the line.
    #[error("a record that was cut short")]
    Torn,
    /// Something else wrote it.
    #[error("not a record of egressgate")]
    Foreign,
    /// It may mean something else than it seems to.
    #[error("a record in a newer format")]
    Newer,
}

/// Calls `visit` with the number and contents of every line that is not blank.
pub fn read_records(
    mut log: impl BufRead,
    mut visit: impl FnMut(u64, Result<Record<'_>, Fault>),
) -> io::Result<()> {
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let length = log.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? as u64;
        if length == 0 {
            break;
        }
        if length == MAX_LINE && !line.ends_with(b"\n") {
            log.skip_until(b'\n')?;
            visit(number, Err(Fault::Foreign));
            continue;
        }
        let line = line
            .strip_prefix(b"\xef\xbb\xbf")
            .unwrap_or(&line)
            .trim_ascii();
        if !line.is_empty() {
            visit(number, parse(line));
        }
    }
    Ok(())
}

fn parse(line: &[u8]) -> Result<Record<'_>, Fault> {
    // serde would also fill a struct from an array.
    if !line.starts_with(b"{") {
        return Err(Fault::Foreign);
    }
    let record: Record = serde_json::from_slice(line).map_err(|error| {
        if error.is_eof() {
            Fault::Torn
        } else {
            Fault::Foreign
        }
    })?;
    let has_verdict = record.event != "decision" || matches!(&*record.decision, "allow" | "deny");
    match record.v {
        _ if record.event.is_empty() => Err(Fault::Foreign),
        LOG_VERSION if has_verdict => Ok(record),
        version if version > LOG_VERSION => Err(Fault::Newer),
        _ => Err(Fault::Foreign),
    }
}
