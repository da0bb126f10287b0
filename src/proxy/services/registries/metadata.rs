//! A package's metadata, without the versions that are too young.
//!
//! What is kept is copied as it was written, so no tree of the whole document is ever built.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

/// When each release was published. One with no date is left out, and so counts as too young.
pub(crate) type Dates = HashMap<String, OffsetDateTime>;

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// Writes an npm packument with only the versions published by `cutoff`.
pub(crate) fn npm(text: &[u8], cutoff: OffsetDateTime, out: impl Write) -> io::Result<Dates> {
    #[derive(Serialize)]
    struct Packument<'a> {
        #[serde(flatten)]
        rest: Object<'a>,
        #[serde(rename = "dist-tags")]
        tags: BTreeMap<String, String>,
        time: Object<'a>,
        versions: Object<'a>,
    }
    let mut rest: Object<'_> = serde_json::from_slice(text)?;
    let mut versions: Object<'_> = take(&mut rest, "versions")?;
    let mut time: Object<'_> = take(&mut rest, "time")?;
    let mut tags: BTreeMap<String, String> = take(&mut rest, "dist-tags")?;

    let date = |version: &String| parse_date(serde_json::from_str(time.get(version)?.get()).ok()?);
    let dates = Dates::from_iter(versions.keys().filter_map(|v| Some((v.clone(), date(v)?))));
    require_dates(&dates, versions.len())?;
    versions.retain(|version, _| is_old(&dates, version, cutoff));
    time.retain(|key, _| versions.contains_key(key) || !dates.contains_key(key));

    // `latest` goes back to the release before it, as it stood then. Other tags have no history.
    let latest = tags.get("latest").and_then(|tag| Version::parse(tag).ok());
    tags.retain(|_, version| versions.contains_key(version));
    if let Some(latest) = latest.filter(|_| !tags.contains_key("latest")) {
        let earlier = (versions.keys().filter_map(|name| Version::parse(name).ok()))
            .filter(|version| *version < latest)
            .filter(|version| version.pre.is_empty() || !latest.pre.is_empty());
        tags.extend(
            earlier
                .max()
                .map(|version| ("latest".into(), version.to_string())),
        );
    }
    let packument = Packument {
        rest,
        tags,
        time,
        versions,
    };
    serde_json::to_writer(out, &packument)?;
    Ok(dates)
}

/// The fields of a file, in PEP 691's JSON, that the gate reads.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct PythonFile {
    filename: String,
    url: String,
    upload_time: Option<String>,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
    requires_python: Option<String>,
    #[serde(default)]
    yanked: serde_json::Value,
}

/// Writes a project's page with only the files uploaded by `cutoff`: as JSON, or as PEP 503's HTML.
pub(crate) fn pypi(
    text: &[u8],
    cutoff: OffsetDateTime,
    as_html: bool,
    mut out: impl Write,
) -> io::Result<Dates> {
    let mut page: Object<'_> = serde_json::from_slice(text).map_err(|_| no_dates())?;
    let files: Vec<&RawValue> = take(&mut page, "files")?;
    let (mut dates, mut kept) = (Dates::new(), Vec::new());
    for raw in &files {
        let file: PythonFile = serde_json::from_str(raw.get())?;
        let Some(date) = file.upload_time.as_deref().and_then(parse_date) else {
            continue;
        };
        dates.insert(file.filename.clone(), date);
        kept.extend((date <= cutoff).then_some((*raw, file)));
    }
    require_dates(&dates, files.len())?;
    if as_html {
        writeln!(out, "<!DOCTYPE html>")?;
        (kept.iter()).try_for_each(|(_, file)| file.write_link(&mut out))?;
        return Ok(dates);
    }
    // Every name has its version after a dash, and before a dash or the extension.
    let stems = kept.iter().flat_map(|(_, file)| {
        let stem = file.filename.trim_end_matches(".zip").split(".tar.").next();
        stem.unwrap_or_default().split('-')
    });
    let stems = std::collections::HashSet::<&str>::from_iter(stems);
    let mut versions: Vec<String> = take(&mut page, "versions")?;
    versions.retain(|version| stems.contains(version.as_str()));
    let versions = to_raw_value(&versions)?;
    let files = to_raw_value(&Vec::from_iter(kept.iter().map(|(raw, _)| raw)))?;
    page.extend([("files".into(), &*files), ("versions".into(), &*versions)]);
    serde_json::to_writer(out, &page)?;
    Ok(dates)
}

impl PythonFile {
    fn write_link(&self, out: &mut impl Write) -> io::Result<()> {
        let escaped = |text: &str| {
            let text = text.replace('&', "&amp;").replace('"', "&quot;");
            text.replace('<', "&lt;").replace('>', "&gt;")
        };
        let digest = (self.hashes.get("sha256")).map(|digest| format!("#sha256={digest}"));
        let href = self.url.clone() + &digest.unwrap_or_default();
        write!(out, "<a href=\"{}\"", escaped(&href))?;
        if let Some(versions) = &self.requires_python {
            write!(out, " data-requires-python=\"{}\"", escaped(versions))?;
        }
        if self.yanked == true || self.yanked.is_string() {
            let reason = self.yanked.as_str().unwrap_or_default();
            write!(out, " data-yanked=\"{}\"", escaped(reason))?;
        }
        writeln!(out, ">{}</a>", escaped(&self.filename))
    }
}

/// Writes a file of cargo's index with only the versions published by `cutoff`.
pub(crate) fn cargo(text: &[u8], cutoff: OffsetDateTime, mut out: impl Write) -> io::Result<Dates> {
    #[derive(Deserialize)]
    struct Entry {
        vers: String,
        pubtime: Option<String>,
    }
    let (mut dates, mut count) = (Dates::new(), 0);
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    for line in lines.filter(|line| !line.trim_ascii().is_empty()) {
        count += 1;
        let entry: Entry = serde_json::from_slice(line)?;
        if let Some(date) = entry.pubtime.as_deref().and_then(parse_date) {
            dates.insert(entry.vers, date);
            if date <= cutoff {
                out.write_all(line)?;
            }
        }
    }
    require_dates(&dates, count).map(|()| dates)
}

fn take<'a, T: Default + Deserialize<'a>>(object: &mut Object<'a>, key: &str) -> io::Result<T> {
    let value = object
        .remove(key)
        .map(|raw| serde_json::from_str(raw.get()));
    Ok(value.transpose()?.unwrap_or_default())
}

fn parse_date(text: &str) -> Option<OffsetDateTime> {
    OffsetDateTime::parse(text, &Rfc3339).ok()
}

fn is_old(dates: &Dates, release: &str, cutoff: OffsetDateTime) -> bool {
    dates.get(release).is_some_and(|&date| date <= cutoff)
}

/// An empty list would tell the user that the package does not exist.
fn require_dates(dates: &Dates, releases: usize) -> io::Result<()> {
    match dates.is_empty() && releases > 0 {
        true => Err(no_dates()),
        false => Ok(()),
    }
}

fn no_dates() -> io::Error {
    io::Error::other("min_age needs dates of publication, and this registry gives none")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Map, Value, json};

    use super::*;

    proptest! {
        #[test]
        fn exactly_the_old_versions_remain(years in prop::collection::vec(2001..2021, 1..8)) {
            let cutoff = parse_date("2010-06-01T00:00:00Z").unwrap();
            let releases = Vec::from_iter((years.iter().enumerate())
                .map(|(n, year)| (format!("7.{n}.9"), format!("{year}-01-01T00:00:00Z"))));
            let each = |make: fn(&str, &str) -> Value| releases.iter().map(move |(v, date)| (v.clone(), make(v, date)));
            let packument = json!({
                "dist-tags": { "latest": releases.last().unwrap().0 },
                "versions": Map::from_iter(each(|v, _| json!({ "version": v }))),
                "time": Map::from_iter(each(|_, date| json!(date))),
            });
            let files = each(|v, date| json!({ "filename": format!("a-{v}.tar.gz"), "url": v, "upload-time": date }));
            let page = json!({
                "files": Vec::from_iter(files.map(|(_, file)| file)),
                "versions": Vec::from_iter(releases.iter().map(|(v, _)| v)),
            });
            let lines = each(|v, date| json!({ "vers": v, "pubtime": date })).map(|(_, line)| format!("{line}\n"));

            let mut outputs: [Vec<u8>; 4] = Default::default();
            npm(packument.to_string().as_bytes(), cutoff, &mut outputs[0]).unwrap();
            pypi(page.to_string().as_bytes(), cutoff, false, &mut outputs[1]).unwrap();
            pypi(page.to_string().as_bytes(), cutoff, true, &mut outputs[2]).unwrap();
            cargo(String::from_iter(lines).as_bytes(), cutoff, &mut outputs[3]).unwrap();
            for output in &outputs {
                for ((version, _), year) in releases.iter().zip(&years) {
                    prop_assert_eq!(str::from_utf8(output).unwrap().contains(version), *year <= 2010);
                }
            }
            let filtered: Value = serde_json::from_slice(&outputs[0]).unwrap();
            let newest = years.iter().rposition(|&year| year <= 2010).map(|n| &*releases[n].0);
            prop_assert_eq!(filtered["dist-tags"]["latest"].as_str(), newest);
        }
    }
}
