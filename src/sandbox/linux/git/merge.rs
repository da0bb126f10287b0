//! Three-way merges of the files that the host and the command may change at the same moment.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{self, Algorithm};

use super::index::{STAT_LENGTH, padded, parse};

const MODE: std::ops::Range<usize> = 24..28;

/// An entry of the index, up to its path.
#[derive(Clone)]
struct Entry<'a>(&'a [u8]);

/// By path, then by stage.
type Index<'a> = BTreeMap<Vec<u8>, Vec<Entry<'a>>>;

/// `git status` rewrites the times in the index, which is no change.
impl PartialEq for Entry<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0[MODE] == other.0[MODE] && self.0[STAT_LENGTH..] == other.0[STAT_LENGTH..]
    }
}

/// Takes each key from the side that has changed it, and the host's if both have.
fn merge<K: Ord + Clone, V: PartialEq + Clone>(
    [base, inside, host]: [BTreeMap<K, V>; 3],
) -> BTreeMap<K, V> {
    let pick = |key: &K| {
        let side = if host.get(key) == base.get(key) {
            &inside
        } else {
            &host
        };
        Some((key.clone(), side.get(key)?.clone()))
    };
    BTreeSet::from_iter(inside.keys().chain(host.keys()))
        .into_iter()
        .filter_map(pick)
        .collect()
}

/// The versions are the common one, the command's and the host's.
pub(super) fn packed_refs(versions: [&[u8]; 3]) -> Vec<u8> {
    let merged = merge(versions.map(|text| {
        let (mut refs, mut name) = (BTreeMap::<&[u8], Vec<u8>>::new(), &text[..0]);
        for line in text
            .split_inclusive(|&byte| byte == b'\n')
            .filter(|line| !line.starts_with(b"#"))
        {
            // A line without a name has the peeled id of the tag before it.
            name = memchr::memchr(b' ', line).map_or(name, |space| &line[space..]);
            refs.entry(name).or_default().extend(line);
        }
        refs
    }));
    // With no header, git sorts and peels for itself.
    merged.into_values().flatten().collect()
}

/// The same for the index. A split or sparse one cannot be merged.
pub(super) fn index(versions: [&[u8]; 3], hash: &'static Algorithm) -> Option<Vec<u8>> {
    let [base, inside, host] = versions.map(|bytes| parse_index(bytes, hash.output_len()));
    let (base, inside, host) = (base?, inside?, host?);
    if host == base || inside == base {
        return Some(versions[if host == base { 1 } else { 2 }].into());
    }
    let merged = merge([base, inside, host]);
    let count = u32::try_from(merged.values().map(Vec::len).sum::<usize>()).ok()?;
    let mut bytes = [*b"DIRC", 3_u32.to_be_bytes(), count.to_be_bytes()].concat();
    for (path, stages) in &merged {
        for Entry(head) in stages {
            let length = padded(head.len() + path.len());
            bytes.extend(
                head.iter()
                    .chain(path)
                    .chain(std::iter::repeat(&0))
                    .take(length),
            );
        }
    }
    let checksum = digest::digest(hash, &bytes);
    bytes.extend(checksum.as_ref());
    Some(bytes)
}

fn parse_index(bytes: &[u8], id_length: usize) -> Option<Index<'_>> {
    // Version 4 compresses paths, and could otherwise expand to fill the memory.
    let (mut index, mut room) = (Index::new(), bytes.len() * 8);
    let is_whole = parse(bytes, id_length, |head, path| {
        room = room.checked_sub(path.len())?;
        index.entry(path.into()).or_default().push(Entry(head));
        Some(())
    })?;
    is_whole.then_some(index)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SHA1: &Algorithm = &digest::SHA1_FOR_LEGACY_USE_ONLY;

    #[test]
    fn git_reads_an_index_with_both_sides_changes() {
        for version in [2, 4] {
            let folder = tempfile::tempdir().unwrap();
            let sh = |script: &str| {
                let mut shell = std::process::Command::new("sh");
                let output = shell
                    .args(["-ec", script])
                    .current_dir(&folder)
                    .output()
                    .unwrap();
                assert!(output.status.success(), "{output:?}");
                String::from_utf8(output.stdout).unwrap()
            };
            sh(&format!(
                "git init -q; git config index.version {version}; touch same gone inside host
                git add same gone; cp .git/index 0; cp 0 1; cp 0 2
                GIT_INDEX_FILE=1 git add -N inside; GIT_INDEX_FILE=1 git rm -q --cached gone
                GIT_INDEX_FILE=2 git add host"
            ));
            let versions =
                ["0", "1", "2"].map(|name| std::fs::read(folder.path().join(name)).unwrap());
            let merged = index(versions.each_ref().map(Vec::as_slice), SHA1).unwrap();
            std::fs::write(folder.path().join(".git/index"), merged).unwrap();
            assert_eq!(
                sh("git fsck --no-dangling; git ls-files"),
                "host\ninside\nsame\n"
            );
        }
    }

    #[test]
    fn packed_refs_keep_both_sides_changes() {
        let versions = [
            "# x\n1 refs/a\n2 refs/t\n^3\n",
            "2 refs/t\n^3\n",
            "1 refs/a\n4 refs/b\n2 refs/t\n^3\n",
        ];
        assert_eq!(
            packed_refs(versions.map(str::as_bytes)),
            b"4 refs/b\n2 refs/t\n^3\n"
        );
    }

    proptest! {
        #[test]
        fn any_index_is_merged_or_refused(version in 2_u8..5, count in 0_u8..3, rest in prop::collection::vec(0_u8..130, 0..200)) {
            let bytes = [b"DIRC", &[0, 0, 0, version, 0, 0, 0, count][..], &rest].concat();
            let merged = index([b"", &bytes, b""], SHA1);
            prop_assert!(merged.is_none_or(|merged| merged == bytes));
        }
    }
}
