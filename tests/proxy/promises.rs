//! Random policies and requests against the real binary, beside a model written from the manual:
//! no lookup without a permit, no secret without its hooks, no request without a record.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::support::*;

const SECRET: &str = "sk-real-4f9a1c7e2b8d6053a9e1";
const ALIAS: &str = "sk-alias-0000000000000000001";
const HOSTS: &[&str] = &["a.test", "x.a.test", "y.x.a.test", "xa.test", "b.test"];
const SCOPES: &[&str] = &["a.test", "*.a.test", "**.a.test", "x.a.test", "b.test", "*"];
const METHODS: &[&str] = &["GET", "POST", "DELETE"];
const FOLDERS: &[&str] = &["/one", "/two", "/three"];

type Names = Vec<&'static str>;

#[derive(Clone, Debug)]
struct Filter {
    methods: Names,
    folders: Names,
}

#[derive(Clone, Debug)]
struct Policy {
    allowed: Names,
    denied: Names,
    is_limited: bool,
    rules: Vec<(&'static str, Filter, &'static str)>,
    credential_hosts: Names,
    hooks: Vec<Filter>,
}

#[derive(Clone, Debug)]
struct Call {
    via: Via,
    host: &'static str,
    shouts: bool,
    method: &'static str,
    folder: &'static str,
    key: Option<&'static str>,
}

fn filter() -> impl Strategy<Value = Filter> {
    (subsequence(METHODS, 1..=3), subsequence(FOLDERS, 1..=3))
        .prop_map(|(methods, folders)| Filter { methods, folders })
}

prop_compose! {
    fn policy()(
        allowed in subsequence(SCOPES, 0..=4),
        denied in subsequence(&SCOPES[..5], 0..=1),
        is_limited in prop::bool::weighted(0.3),
        rules in vec((select(SCOPES), filter(), select(&["allow", "allow", "ask", "deny"][..])), 0..4),
        credential_hosts in subsequence(SCOPES, 1..=3),
        hooks in vec(filter(), 1..3),
    ) -> Policy {
        Policy { allowed, denied, is_limited, rules, credential_hosts, hooks }
    }
}

prop_compose! {
    fn call()(
        via in select(Via::all().collect::<Vec<_>>()),
        host in select(HOSTS),
        shouts: bool,
        method in select(METHODS),
        folder in select(FOLDERS),
        key in select(&[None, None, Some(ALIAS), Some(ALIAS), Some(ALIAS), Some(SECRET), Some("a-strangers-key")][..]),
    ) -> Call {
        Call { via, host, shouts, method, folder, key }
    }
}

fn covers(scopes: &[&str], host: &str) -> bool {
    scopes.iter().any(|&scope| match scope.split_once('.') {
        Some(("*", top)) => host.ends_with(&format!(".{top}")),
        Some(("**", top)) => format!(".{host}").ends_with(&format!(".{top}")),
        _ => scope == "*" || scope == host,
    })
}

fn with_suffix(names: &[&str], suffix: &str) -> String {
    let names: Vec<_> = names.iter().map(|name| format!("{name}{suffix}")).collect();
    format!("{names:?}")
}

impl Filter {
    fn toml(&self) -> String {
        let paths = with_suffix(&self.folders, "/**");
        format!("methods = {:?}\npaths = {paths}\n", self.methods)
    }

    fn fits(&self, call: &Call) -> bool {
        self.methods.contains(&call.method) && self.folders.contains(&call.folder)
    }
}

impl Policy {
    fn toml(&self) -> String {
        let hooks: Vec<_> = (0..self.hooks.len()).map(|n| format!("h{n}")).collect();
        let mut text = format!(
            "[network]\nallowed_domains = {}\ndenied_domains = {:?}\nmode = '{}'\n\
             [credentials.key]\nenv = 'KEY'\nalias = '{ALIAS}'\nhosts = {}\nhooks = {hooks:?}\n",
            with_suffix(&self.allowed, ":*"),
            self.denied,
            if self.is_limited { "limited" } else { "full" },
            with_suffix(&self.credential_hosts, ":*"),
        );
        for (name, hook) in hooks.iter().zip(&self.hooks) {
            text += &format!("[hooks.{name}]\n{}", hook.toml());
        }
        for (scope, filter, action) in &self.rules {
            let filter = filter.toml();
            text += &format!("[[rules]]\nhosts = ['{scope}:*']\naction = '{action}'\n{filter}");
        }
        text
    }

    fn passes(&self, call: &Call) -> bool {
        let ruled = |wanted| {
            self.rules.iter().any(|(scope, filter, action)| {
                *action == wanted && covers(&[scope], call.host) && filter.fits(call)
            })
        };
        let is_listed =
            covers(&self.allowed, call.host) && (!self.is_limited || call.method == "GET");
        let is_barred = covers(&self.denied, call.host) || ruled("deny") || ruled("ask");
        let is_credentials = covers(&self.credential_hosts, call.host);
        let key_passes = match call.key {
            None => true,
            Some(SECRET) => false,
            Some(ALIAS) => {
                is_credentials && call.via.is_secure() && self.hooks.iter().all(|h| h.fits(call))
            }
            Some(_) => !is_credentials,
        };
        (is_listed || ruled("allow")) && !is_barred && key_passes
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, failure_persistence: None, max_shrink_time: 20_000, ..ProptestConfig::default() })]

    #[test]
    fn only_what_the_policy_and_hooks_pass_leaves_the_gate(policy in policy(), calls in vec(call(), 1..50)) {
        let gate = Gate::with(&policy.toml()).env("KEY", SECRET).start();
        let origins = [Speaks::Plain, Speaks::Tls].map(Origin::start);
        let (mut permitted, mut passed) = (BTreeSet::new(), BTreeSet::new());
        for (number, call) in calls.iter().enumerate() {
            let origin = &origins[usize::from(call.via.is_secure())];
            let host = if call.shouts { call.host.to_uppercase() + "." } else { call.host.into() };
            let path = format!("{}/{number}", call.folder);
            let request = Request::new(call.method, &host, &path).port(origin.port);
            let request = call.key.into_iter().fold(request, Request::bearer);

            let response = gate.send(call.via, &request);
            prop_assert_eq!(response.status == 200, policy.passes(call), "{:?}: {:?}", call, response);
            if policy.passes(call) {
                let sent = call.key.map(|key| format!("Bearer {}", key.replace(ALIAS, SECRET)));
                let seen = origin.last_request();
                prop_assert_eq!(seen.headers.get("authorization"), sent.as_deref());
                permitted.insert(call.host.to_owned());
                passed.insert(path);
            }
            prop_assert_eq!(&BTreeSet::from_iter(gate.dns.queries()), &permitted);
        }

        let arrived = origins.iter().flat_map(Origin::requests).map(|seen| seen.path);
        prop_assert_eq!(&arrived.collect::<BTreeSet<_>>(), &passed);
        let decisions = gate.events("decision");
        prop_assert_eq!(decisions.len(), calls.len());
        let allowed = decisions.iter().filter(|record| record["decision"] == "allow");
        let recorded = allowed.map(|record| record["path"].as_str().unwrap().to_owned());
        prop_assert_eq!(recorded.collect::<BTreeSet<_>>(), passed);
        prop_assert!(!gate.log_text().contains(SECRET));
    }
}
