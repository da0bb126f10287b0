//! `[models]`, `[[mcp_servers]]` and `[[budgets]]` among the layers.

use serde_json::json;

use super::models::{API, RESPONSES, call};
use crate::proxy::fixture::*;
use crate::support::*;
use crate::tools::managed::manage;

#[test]
fn a_lower_layer_narrows_the_managed_policy_and_cannot_widen_it() {
    let managed = "models = { allowed = ['a*'], hosted_tools = ['web_search', 'prompt'] }
        budgets = [{ hosts = ['allowed.test'], requests = 1 }]
        mcp_servers = [{ url = 'https://mcp.test/mcp', tools = ['search'] }]";
    if !manage(managed) {
        return;
    }
    let fixture = Fixture::start(&format!(
        "network.allowed_domains = ['allowed.test:*', 'api.openai.com']
         {API}models.allowed = ['*1']
         models.hosted_tools = ['web_search', 'mcp']
         budgets = [{{ hosts = ['allowed.test'], requests = 100 }}]
         mcp_servers = [{{ url = 'https://mcp.test/mcp', tools = ['*'] }}]"
    ));
    let mcp = json!({ "model": "a1", "tools": [{ "type": "mcp" }] });
    for request in [
        call(RESPONSES, &json!({ "model": "b1" })),
        call(RESPONSES, &json!({ "model": "a2" })),
        call(
            RESPONSES,
            &json!({ "model": "a1", "prompt": { "id": "p" } }),
        ),
        call(RESPONSES, &mcp),
        // With no preset.
        Request::post("api.openai.com", RESPONSES, mcp.to_string()).port(443),
        Request::post(
            "mcp.test",
            "/mcp",
            r#"{"method":"tools/call","params":{"name":"send"}}"#,
        )
        .port(443),
    ] {
        fixture.refuses(Via::Tls, &request, "operation_denied");
    }
    let search = call(
        RESPONSES,
        &json!({ "model": "a1", "web_search_options": {} }),
    );
    fixture.passes(Via::Tls, &search);
    fixture.refuses(Via::Tls, &search, "budget_exceeded");
}

#[test]
fn where_only_the_managed_policy_grants_other_layers_open_nothing() {
    if !manage(&format!(
        "managed_allowed_domains_only = true\n{ALLOW}{API}"
    )) {
        return;
    }
    let fixture = Fixture::start(
        "models.hosted_tools = ['*']
         mcp_servers = [{ url = 'https://mcp.test/mcp', tools = ['*'] }]",
    );
    fixture.refuses(
        Via::Tls,
        &call(RESPONSES, &json!({ "conversation": "c" })),
        "operation_denied",
    );
    fixture.refuses(
        Via::Tls,
        &Request::get("mcp.test", "/mcp").port(443),
        "not_allowed",
    );
}

#[test]
fn a_mistake_in_a_table_names_its_cause() {
    for (policy, cause) in [
        ("models.apis = { 'a.test/v1' = 'openai' }", "is not a host"),
        (
            "models.apis = { 'a.test' = 'openai' }\nnetwork.tunnel_domains = ['a.test']",
            "[models] needs it inspected",
        ),
        (
            "mcp_servers = [{ url = 'a.test/mcp' }]",
            "https://HOST/PATH",
        ),
        (
            "mcp_servers = [{ url = 'https://me:hunter2@a.test/' }]",
            "it has a login",
        ),
        ("budgets = [{ hosts = ['*'] }]", "needs `requests`"),
        (
            "budgets = [{ hosts = ['*'], bytes_up = 'lots' }]",
            "is not a size",
        ),
    ] {
        let text = Gate::with(policy).check(&[]).stderr;
        assert_mentions(&text, &["policy.toml:", cause]);
        assert!(!text.contains("hunter2"));
    }
}
