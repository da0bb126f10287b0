//! An NSS certificate database that trusts one CA. Chromium reads no other store, and no variable.
//!
//! It is an SQLite file with one table of two rows, which is written here by hand: linking SQLite
//! for that would add a megabyte to the program. See <https://www.sqlite.org/fileformat.html>.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use x509_parser::prelude::{FromDer, X509Certificate};

const PAGE_SIZE: usize = 4096;

/// Each column is a PKCS #11 attribute. NSS adds those that are missing.
const SCHEMA: &str = "CREATE TABLE nssPublic (id, a0, a1, a2, a3, a11, a80, a81, a82, a101, ace536358, ace536360, ace5363b4)";

const CKO_CERTIFICATE: u32 = 1;
const CKC_X_509: u32 = 0;
const CKO_NSS_TRUST: u32 = 0xce53_4353;
const CKT_NSS_TRUSTED_DELEGATOR: u32 = 0xce53_4352;

#[derive(Clone, Copy)]
enum Field<'a> {
    Null,
    Small(u8),
    Text(&'a str),
    Blob(&'a [u8]),
}

/// The contents of `cert9.db`.
pub(super) fn database(ca_pem: &str) -> Option<Vec<u8>> {
    use Field::{Blob, Null, Small, Text};
    let der = pem::parse(ca_pem).ok()?.into_contents();
    let (_, ca) = X509Certificate::from_der(&der).ok()?;
    let serial = [
        &[2, u8::try_from(ca.raw_serial().len()).ok()?],
        ca.raw_serial(),
    ]
    .concat();
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, &der);
    let numbers = [
        CKO_CERTIFICATE,
        CKC_X_509,
        CKO_NSS_TRUST,
        CKT_NSS_TRUSTED_DELEGATOR,
    ]
    .map(u32::to_be_bytes);
    let [certificate, x509, trust, for_servers] = numbers.each_ref().map(|number| Blob(number));
    let (yes, no, label) = (Blob(&[1]), Blob(&[0]), Blob(b"egressgate"));
    let (issuer, serial, subject) = (
        Blob(ca.issuer().as_raw()),
        Blob(&serial),
        Blob(ca.subject().as_raw()),
    );
    let rows: [&[Field]; 2] = [
        &[
            Small(1),
            certificate,
            yes,
            no,
            label,
            Blob(&der),
            x509,
            issuer,
            serial,
            subject,
            Null,
            Null,
            Null,
        ],
        &[
            Small(2),
            trust,
            yes,
            no,
            label,
            Null,
            Null,
            issuer,
            serial,
            Null,
            for_servers,
            no,
            Blob(hash.as_ref()),
        ],
    ];

    let mut header = [0; 100];
    header[..24].copy_from_slice(b"SQLite format 3\0\x10\x00\x01\x01\x00\x40\x20\x20");
    // The schema's format, and UTF-8.
    (header[47], header[59]) = (4, 1);
    let table = [
        Text("table"),
        Text("nssPublic"),
        Text("nssPublic"),
        Small(2),
        Text(SCHEMA),
    ];
    Some([page(&header, &[&table])?, page(&[], &rows)?].concat())
}

/// A leaf of a table's b-tree. Its cells fill it from the end.
fn page(prefix: &[u8], rows: &[&[Field]]) -> Option<Vec<u8>> {
    let (mut cells, mut offsets) = (Vec::new(), Vec::new());
    for (number, row) in rows.iter().enumerate() {
        let record = record(row);
        cells.splice(
            ..0,
            [varint(record.len()), varint(number + 1), record].concat(),
        );
        offsets.extend((PAGE_SIZE.checked_sub(cells.len())? as u16).to_be_bytes());
    }
    let start = PAGE_SIZE - cells.len();
    let mut page = [
        prefix,
        &[13, 0, 0, 0, rows.len() as u8],
        &(start as u16).to_be_bytes(),
        &[0],
        &offsets,
    ]
    .concat();
    page.extend(std::iter::repeat_n(0, start.checked_sub(page.len())?).chain(cells));
    Some(page)
}

fn record(fields: &[Field]) -> Vec<u8> {
    let (mut types, mut body) = (Vec::new(), Vec::<u8>::new());
    for field in fields {
        let (kind, bytes) = match field {
            Field::Null => (0, &[][..]),
            Field::Small(number) => (1, std::slice::from_ref(number)),
            Field::Blob(bytes) => (12 + 2 * bytes.len(), *bytes),
            Field::Text(text) => (13 + 2 * text.len(), text.as_bytes()),
        };
        types.extend(varint(kind));
        body.extend(bytes);
    }
    [varint(types.len() + 1), types, body].concat()
}

/// For numbers below 16,384, as all that fit in a page are.
fn varint(number: usize) -> Vec<u8> {
    match number {
        ..128 => vec![number as u8],
        _ => vec![0x80 | (number >> 7) as u8, number as u8 & 0x7f],
    }
}
