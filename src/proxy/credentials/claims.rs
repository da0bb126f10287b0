//! Which aliases a request carries, and whether it may carry them there.

use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use http::{HeaderName, Method};
use memchr::memmem;
use percent_encoding::percent_decode_str;

use super::{Credential, alias};
use crate::config::CredentialSpec;
use crate::http::Head;
use crate::policy::{Reason, Refusal};

/// The places in one request where an alias asks for its secret.
#[derive(Default)]
pub(super) struct Claims(pub(super) Vec<(Arc<Credential>, Slot)>);

/// Where a secret goes.
pub(super) enum Slot {
    /// After `scheme`, which is empty or ends in a space.
    Header { name: HeaderName, scheme: Vec<u8> },
    /// Between `before` and `after`, inside the base64 of `Basic`.
    Basic {
        name: HeaderName,
        before: Vec<u8>,
        after: Vec<u8>,
    },
    /// These bytes of the query.
    Query(Range<usize>),
}

/// Servers accept `Basic` without its padding.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Fillers such as `x-oauth-basic` are shorter than this, and tokens are longer.
const MAX_FILLER_LEN: usize = 15;

/// One value in a place that some credential names.
struct Presented<'a> {
    location: Location<'a>,
    value: &'a [u8],
    is_repeated: bool,
}

enum Location<'a> {
    Header(&'a HeaderName),
    Query(&'a str, Range<usize>),
}

impl Claims {
    /// Finds the aliases in `head`, and refuses misplaced aliases and other people's keys.
    pub(super) fn find(credentials: &[Arc<Credential>], head: &Head) -> Result<Self, Refusal> {
        let target = head.intent().target();
        let mut claims = Self::default();
        for presented in presented(credentials, head) {
            let owners = || {
                credentials
                    .iter()
                    .filter(|c| presented.location.is_of(&c.spec))
            };
            let mut claim = None;
            for owner in owners().filter(|owner| presented.mentions(&owner.alias)) {
                owner.check_use(head)?;
                claim = presented
                    .slot(&owner.alias)
                    .map(|slot| (owner, slot))
                    .or(claim);
            }
            let (owner, problem) = match claim {
                Some((owner, slot)) if !presented.is_repeated => {
                    claims.0.push((owner.clone(), slot));
                    continue;
                }
                Some((owner, _)) => (owner, "is given more than once"),
                None => match owners().find(|c| c.serves(target) && !c.spec.allow_foreign) {
                    Some(owner) => (owner, "holds a key that this sandbox did not provide"),
                    None => continue,
                },
            };
            let location = match presented.location {
                Location::Header(name) => format!("the {name} header"),
                Location::Query(key, _) => format!("the parameter `{key}`"),
            };
            let detail = format!(
                "{location} {problem}; this host takes the value of ${}",
                owner.spec.env
            );
            return Err(owner.refusal(Reason::ForeignCredential, detail));
        }
        match credentials
            .iter()
            .find(|c| c.spec.required && c.serves(target))
        {
            Some(owner) if claims.0.is_empty() => {
                let detail = format!("requests to this host must carry ${}", owner.spec.env);
                Err(owner.refusal(Reason::ForeignCredential, detail))
            }
            _ => Ok(claims),
        }
    }

    pub(super) fn credentials(&self) -> impl Iterator<Item = &CredentialSpec> {
        self.0.iter().map(|(credential, _)| &credential.spec)
    }

    pub(super) fn names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.credentials().map(|spec| spec.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}

impl Credential {
    fn check_use(&self, head: &Head) -> Result<(), Refusal> {
        let problem = if !self.serves(head.intent().target()) {
            "is not for this host"
        } else if !head.is_secure() {
            "is sent only over HTTPS"
        } else if head
            .intent()
            .methods()
            .any(|m| m == Method::TRACE || m == "TRACK")
        {
            "is never sent with TRACE"
        } else {
            return Ok(());
        };
        let detail = format!("the credential in ${} {problem}", self.spec.env);
        Err(self.refusal(Reason::CredentialMisuse, detail))
    }

    fn refusal(&self, reason: Reason, detail: String) -> Refusal {
        Refusal::new(reason, detail).by(&format!("[credentials.{}]", self.spec.name).into())
    }
}

impl Location<'_> {
    fn is_of(&self, spec: &CredentialSpec) -> bool {
        match self {
            Self::Header(name) => spec.headers.contains(name),
            Self::Query(key, _) => spec.query.iter().any(|own| own == key),
        }
    }
}

impl Presented<'_> {
    fn mentions(&self, alias: &str) -> bool {
        let holds = |bytes: &[u8]| memmem::find(bytes, alias.as_bytes()).is_some();
        holds(self.value) || self.login().is_some_and(|login| holds(&login))
    }

    /// The place for the secret, if the value is `alias` and no other key.
    fn slot(&self, alias: &str) -> Option<Slot> {
        let alias = alias.as_bytes();
        let name = match &self.location {
            Location::Query(_, range) => {
                return (self.value == alias).then(|| Slot::Query(range.clone()));
            }
            Location::Header(name) => (*name).clone(),
        };
        if let Some(login) = self.login() {
            let colon = login.iter().position(|&b| b == b':')?;
            let (user, password) = (&login[..colon], &login[colon + 1..]);
            // Some servers take a token in either half, so the other half must not be one.
            let (before, after) = if password == alias && alias::known_prefix(user).is_none() {
                (login[..=colon].to_vec(), Vec::new())
            } else if user == alias && password.len() <= MAX_FILLER_LEN {
                (Vec::new(), login[colon..].to_vec())
            } else {
                return None;
            };
            return Some(Slot::Basic {
                name,
                before,
                after,
            });
        }
        let scheme = self.value.strip_suffix(alias)?;
        let word = scheme.trim_ascii_end();
        let is_scheme = scheme.ends_with(b" ")
            && word.len() <= MAX_FILLER_LEN
            && word.iter().all(|b| b.is_ascii_alphanumeric() || *b == b'-');
        (scheme.is_empty() || is_scheme).then(|| Slot::Header {
            name,
            scheme: scheme.to_vec(),
        })
    }

    /// The decoded `user:password` of a `Basic` value.
    fn login(&self) -> Option<Vec<u8>> {
        basic_login(self.value).filter(|_| matches!(self.location, Location::Header(_)))
    }
}

/// The decoded `user:password` of a `Basic` header value.
pub(crate) fn basic_login(value: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.split_at_checked("basic ".len())?;
    let login = scheme
        .eq_ignore_ascii_case(b"basic ")
        .then(|| BASE64.decode(encoded.trim_ascii()));
    login?.ok().filter(|login| login.contains(&b':'))
}

/// The values of every header and query parameter that any credential names.
fn presented<'a>(credentials: &'a [Arc<Credential>], head: &'a Head) -> Vec<Presented<'a>> {
    let specs = || credentials.iter().map(|credential| &credential.spec);
    let mut found = Vec::new();
    for (name, value) in head.headers() {
        if specs().any(|spec| spec.headers.contains(name)) {
            let is_repeated = head.headers().get_all(name).iter().nth(1).is_some();
            found.push(Presented {
                location: Location::Header(name),
                value: value.as_bytes(),
                is_repeated,
            });
        }
    }
    let mut keys: Vec<&str> = specs()
        .flat_map(|spec| &spec.query)
        .map(String::as_str)
        .collect();
    keys.sort_unstable();
    keys.dedup();
    for key in keys {
        let (first, mut end) = (found.len(), 0);
        for pair in head.query().unwrap_or_default().split('&') {
            end += pair.len();
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if percent_decode_str(name).eq(key.bytes()) {
                let location = Location::Query(key, end - value.len()..end);
                found.push(Presented {
                    location,
                    value: value.as_bytes(),
                    is_repeated: false,
                });
            }
            end += 1;
        }
        if found.len() - first > 1 {
            found[first..]
                .iter_mut()
                .for_each(|presented| presented.is_repeated = true);
        }
    }
    found
}
