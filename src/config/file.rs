//! A policy file as it is written. The comments here become the JSON Schema's descriptions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::credentials::Credential;
use super::layer::At;
use super::{ApprovalPolicy, Reviewer};
use crate::policy::{Action, Enforcement};

pub(super) type Text = At<String>;

/// An egressgate policy.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "egressgate policy")]
pub(super) struct File {
    /// Whether the allowlist and the rules refuse, or only log what they would refuse.
    pub(super) enforcement: Option<Enforcement>,
    /// What happens to a request that nothing allows.
    pub(super) approval_policy: Option<At<ApprovalPolicy>>,
    /// Who answers when the gate asks.
    pub(super) approvals_reviewer: Option<At<Reviewer>>,
    pub(super) network: Network,
    /// Decisions by method and path.
    pub(super) rules: Vec<At<Rule>>,
    /// Refusals that do not trip `--fail-on-deny`. They allow nothing.
    pub(super) expected_refusals: Vec<Expected>,
    /// Git repositories that may be read, and what may be written to them.
    pub(super) repositories: Vec<At<super::repositories::Repositories>>,
    /// Package registries that may be downloaded from.
    pub(super) registries: Vec<At<super::registries::Registry>>,
    /// Secrets that the workload uses through aliases.
    pub(super) credentials: BTreeMap<String, At<Credential>>,
    /// Checks that requests must pass.
    pub(super) hooks: BTreeMap<String, At<Hook>>,
    /// The clients of a shared gate, each with a layer of its own.
    pub(super) clients: BTreeMap<String, At<super::clients::Client>>,
    /// Verdicts that `egressgate check` requires.
    pub(super) tests: Vec<super::policy_tests::Test>,
    pub(super) models: super::models::Models,
    /// MCP servers, and which of their tools may be called.
    pub(super) mcp_servers: Vec<At<super::mcp::McpServer>>,
    /// Limits on what one session sends.
    pub(super) budgets: Vec<At<super::budgets::Budget>>,
    pub(super) tls: Tls,
    pub(super) dns: Dns,
    pub(super) auto_review: Option<At<AutoReview>>,
    pub(super) sandbox: super::sandbox::Sandbox,
    pub(super) serve: Serve,
    pub(super) limits: Limits,
    pub(super) log: super::log::Log,
    /// Managed policy only: ignore what other layers allow.
    pub(super) managed_allowed_domains_only: Option<At<bool>>,
    /// Managed policy only: refuse hook programs from other layers.
    pub(super) allow_managed_hooks_only: Option<At<bool>>,
    /// Managed policy only: the values that `approval_policy` may take.
    pub(super) allowed_approval_policies: Option<At<Vec<ApprovalPolicy>>>,
    /// Managed policy only: the values that `approvals_reviewer` may take.
    pub(super) allowed_approvals_reviewers: Option<At<Vec<Reviewer>>>,
    /// Managed policy only: text for the automatic reviewer, in place of `[auto_review] policy`.
    pub(super) guardian_policy_config: Option<Text>,
}

/// The hosts that the workload may reach.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Network {
    /// Hosts to allow: `x`, `*.x`, `**.x` or `*`. Without `:port` or `:*`, ports 80 and 443.
    pub(super) allowed_domains: Vec<Text>,
    /// Hosts to deny, whatever else allows them. Without a port, every port.
    pub(super) denied_domains: Vec<Text>,
    /// Of the allowed hosts, those relayed unopened: ssh, pinned or mutual TLS.
    pub(super) tunnel_domains: Vec<Text>,
    /// Non-public addresses that allowed names may resolve to, as CIDR ranges.
    pub(super) allowed_networks: Vec<Text>,
    /// Built-in policies to add: `codex`, `claude`, `gemini`, `openai`, `github`.
    pub(super) presets: Vec<Text>,
    pub(super) mode: Option<Mode>,
    /// Shown with the refusal of whatever nothing allows, such as where to ask for access.
    pub(super) unlisted_message: Option<String>,
    /// A proxy for all traffic, as `http://[user:password@]host:port`.
    pub(super) upstream_proxy: Option<Text>,
    /// Hosts to dial directly in spite of `upstream_proxy`.
    pub(super) upstream_proxy_bypass: Vec<Text>,
    /// Managed policy only: ignore what other layers allow.
    pub(super) managed_allowed_domains_only: Option<At<bool>>,
}

/// What an allowed host may be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mode {
    /// Any request.
    Full,
    /// GET, HEAD and OPTIONS without a body or an upgrade, unless a rule allows more.
    Limited,
}

/// A decision on some requests.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    /// The hosts that the rule covers.
    pub(super) hosts: At<Vec<Text>>,
    /// The methods that it covers. Default: all.
    pub(super) methods: Option<At<Vec<Text>>>,
    /// The paths that it covers: `*` is one segment, `**` any number. Default: all.
    pub(super) paths: Option<At<Vec<Text>>>,
    pub(super) action: Action,
    /// Allow a body only if it is a GraphQL query, or asks Git LFS for downloads.
    #[serde(default)]
    pub(super) only_reads: bool,
    /// Shown to the workload with a refusal.
    pub(super) message: Option<String>,
}

/// Requests whose refusal is no cause for alarm.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Expected {
    /// Their hosts.
    pub(super) hosts: At<Vec<Text>>,
    /// Their methods. Default: all.
    pub(super) methods: Option<At<Vec<Text>>>,
    /// Their paths. Default: all.
    pub(super) paths: Option<At<Vec<Text>>>,
}

/// Where the gate finds a secret: exactly one of `env`, `file` and `command`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Secret {
    /// A variable of the gate's own environment.
    pub(super) env: Option<String>,
    /// A file, which is read again when it changes.
    pub(super) file: Option<String>,
    /// A program that prints the secret.
    pub(super) command: Option<At<Vec<String>>>,
    /// How long the program's answer is used, such as `"10m"`. Default: until a reload.
    pub(super) ttl: Option<Text>,
}

/// A check that can only refuse.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Hook {
    /// The methods that pass. Default: all.
    pub(super) methods: Option<At<Vec<Text>>>,
    /// The paths that pass. Default: all.
    pub(super) paths: Option<At<Vec<Text>>>,
    /// A program that decides as well.
    pub(super) command: Option<At<Vec<String>>>,
    /// Also inspect every request to these hosts, with or without an alias.
    pub(super) hosts: Option<At<Vec<Text>>>,
    /// How long the program may take. Default: `"5s"`.
    pub(super) timeout: Option<Text>,
    /// Give the program the decoded body.
    #[serde(default)]
    pub(super) body: bool,
    /// Keep the program running between requests.
    #[serde(default)]
    pub(super) persistent: bool,
    /// The program that embeds the gate supplies a hook of this name.
    #[serde(default)]
    pub(super) embedded: bool,
}

/// Certificates.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Tls {
    /// PEM files of roots to trust upstream, beside the system's.
    pub(super) extra_roots: Vec<Text>,
    /// The certificate of a CA for `serve` to use in place of its own.
    pub(super) ca_cert: Option<Text>,
    /// That CA's private key.
    pub(super) ca_key: Option<Text>,
}

/// Name resolution.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Dns {
    /// Servers, as `address` or `address:port`. Default: the system's, and its hosts file.
    pub(super) servers: Option<At<Vec<Text>>>,
}

/// The automatic reviewer: `url` and `model`, or `command`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AutoReview {
    /// An OpenAI-compatible endpoint.
    pub(super) url: Option<Text>,
    /// The model to ask.
    pub(super) model: Option<String>,
    pub(super) api_key: Option<At<Secret>>,
    /// A program that speaks the hook protocol.
    pub(super) command: Option<At<Vec<String>>>,
    /// Text to add to the built-in review policy.
    pub(super) policy: Option<String>,
    /// How long a review may take. Default: `"30s"`.
    pub(super) timeout: Option<Text>,
}

/// Settings for `serve` alone.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Serve {
    /// The CIDR ranges that clients may connect from.
    pub(super) allowed_clients: Option<At<Vec<Text>>>,
    pub(super) proxy_token: Option<At<Secret>>,
    /// An address for the read-only health and metrics port.
    pub(super) health_listen: Option<Text>,
    /// A folder in which to publish the CA's certificate and the aliases.
    pub(super) share_dir: Option<Text>,
}

/// Bounds. A time is written like `"30s"` or `"2m"`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Limits {
    /// Client connections at once.
    pub(super) max_connections: Option<std::num::NonZeroUsize>,
    /// The memory of the whole gate, such as `"256MiB"`.
    pub(super) max_memory: Option<Text>,
    /// Questions waiting for an answer at once.
    pub(super) max_pending_approvals: Option<std::num::NonZeroUsize>,
    /// For a client to send a request head or finish a handshake.
    pub(super) head_timeout: Option<Text>,
    /// For a lookup, a connection and a handshake with an origin, together.
    pub(super) connect_timeout: Option<Text>,
    /// For the whole of a request body that a check must read.
    pub(super) body_timeout: Option<Text>,
    /// For a silent response, once its client has closed its own side.
    pub(super) half_close_timeout: Option<Text>,
    /// For an answer to a question.
    pub(super) approval_timeout: Option<Text>,
    /// For the log's reader to take a record.
    pub(super) log_timeout: Option<Text>,
    /// For transfers to finish when the gate stops.
    pub(super) drain_timeout: Option<Text>,
}
