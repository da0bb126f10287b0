//! `egressgate check`

use std::process::ExitCode;

use http::{HeaderMap, Method, Uri};

use crate::config::{Config, ConfigError, Sources};
use crate::policy::{Admission, AskReason, Host, List, RequestAttrs, Target, Verdict};
use crate::util::text::printable;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    sources: Sources,
    /// A URL, or a method and a URL, to explain. No name is resolved
    #[arg(value_name = "[METHOD] URL", num_args = 0..=2)]
    request: Vec<String>,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.sources.load()?;
    let (method, url) = match args.request.as_slice() {
        [method, url] => (method.as_str(), url),
        [url] => ("GET", url),
        _ => return Ok(validate(&config)),
    };
    let (intent, is_web) =
        intent(method, url).map_err(|error| ConfigError::new(printable(url), error))?;
    Ok(if explain(&config, &intent, is_web) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn validate(config: &Config) -> ExitCode {
    let doubts = crate::tools::authoring::warnings(&config.policy);
    for warning in config.warnings.iter().chain(&doubts) {
        eprintln!("warning: {}", printable(warning));
    }
    let count = |list| {
        config
            .policy
            .entries()
            .iter()
            .filter(|entry| entry.list == list)
            .count()
    };
    println!(
        "The policy is valid. Allowed: {}. Denied: {}. Tunnelled: {}. Rules: {}. Credentials: {}. Hooks: {}.",
        count(List::Allowed),
        count(List::Denied),
        count(List::Tunnel),
        config.policy.rules().len(),
        config.credentials.len(),
        config.hooks.len(),
    );
    ExitCode::SUCCESS
}

/// The request that a client would send for `url`, and whether its scheme is one of HTTP's.
fn intent(method: &str, url: &str) -> anyhow::Result<(RequestAttrs, bool)> {
    let (scheme, rest) = url
        .trim()
        .split_once("://")
        .unwrap_or(("https", url.trim()));
    let (default_port, is_web) = match scheme.to_ascii_lowercase().as_str() {
        "http" | "ws" => (Some(80), true),
        "https" | "wss" => (Some(443), true),
        "ssh" => (Some(22), false),
        _ => (None, false),
    };
    // A URL library would resolve `..`, and the policy judges the path as it is sent.
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let target = Target::parse(
        authority.rsplit('@').next().unwrap_or_default(),
        default_port,
    )?;
    let uri: Uri = format!("/{}", path.strip_prefix('/').unwrap_or(path))
        .replace(' ', "%20")
        .parse()?;
    let path = uri
        .into_parts()
        .path_and_query
        .unwrap_or_else(|| http::uri::PathAndQuery::from_static("/"));
    let method: Method = method.to_ascii_uppercase().parse()?;
    let sends_data = scheme.starts_with("ws");
    Ok((
        RequestAttrs::new(target, method, path, &HeaderMap::new(), sends_data),
        is_web,
    ))
}

/// Prints the verdict, and returns whether it is to allow.
fn explain(config: &Config, intent: &RequestAttrs, is_web: bool) -> bool {
    let (policy, target) = (&config.policy, intent.target());
    let is_tunnel = !is_web || matches!(policy.admit(target), Admission::Tunnel);
    let (subject, verdict) = match is_tunnel {
        true => (format!("a tunnel to {target}"), policy.judge_tunnel(target)),
        false => (
            format!("{} {target}{}", intent.method(), intent.path()),
            policy.judge(intent),
        ),
    };
    let say = |line: String| println!("{}", printable(&line));
    let permit = match verdict {
        Verdict::Allow(permit) => permit,
        Verdict::Deny(refusal) => {
            say(format!("deny {subject} ({refusal})"));
            refusal
                .rule
                .iter()
                .for_each(|rule| say(format!("  by {rule}")));
            return false;
        }
        Verdict::Ask(undecided) => {
            say(format!("ask {subject} (it is held for an approval)"));
            if let AskReason::Rule(rule) = undecided.ask_reason() {
                say(format!("  by {rule}"));
            }
            return false;
        }
    };
    let hooks = || {
        config
            .hooks
            .iter()
            .filter(|hook| hook.hosts.iter().any(|pattern| pattern.matches(target)))
    };
    if let Some(hook) = hooks().find(|hook| !hook.filter.surely_matches(intent)) {
        say(format!(
            "deny {subject} (hook_denied: hook `{}` does not allow this method and path)",
            hook.name
        ));
        return false;
    }
    say(format!("allow {subject}"));
    say(format!("  by {}", permit.rule()));
    for hook in hooks().filter(|hook| hook.program.is_some()) {
        say(format!("  if the program of hook `{}` agrees", hook.name));
    }
    for credential in config
        .credentials
        .iter()
        .filter(|c| c.hosts.iter().any(|pattern| pattern.matches(target)))
    {
        let mut hooks = credential
            .hooks
            .iter()
            .filter_map(|&position| config.hooks.get(position));
        say(
            match hooks.find(|hook| !hook.filter.surely_matches(intent)) {
                Some(hook) => format!(
                    "  but not with ${}: hook `{}` refuses that",
                    credential.env, hook.name
                ),
                None if credential.required => {
                    format!("  only with ${}, if its hooks pass", credential.env)
                }
                None => format!("  also with ${}, if its hooks pass", credential.env),
            },
        );
    }
    if matches!(target.host, Host::Name(_)) && !target.host.is_localhost() {
        say("  if the name leads to an address that is public or in allowed_networks".into());
    }
    true
}
