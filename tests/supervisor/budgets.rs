//! Budgets and token counts across `--resume`.

use crate::supervisor::fixture::*;

#[test]
fn what_a_session_has_used_comes_back_only_with_resume() {
    for limit in [
        "budgets = [{ hosts = ['*'], requests = 1 }]",
        "models.max_tokens = 1",
    ] {
        let mut fixture = Fixture::start(&format!(
            "network.allowed_domains = ['new.test:*']\nmodels.apis = {{ 'new.test' = 'openai' }}\n{limit}"
        ));
        let call = || Request::post(NEW, "/v1/responses", "{}");
        let session = fixture.status()["session"].as_str().unwrap().to_owned();
        assert_eq!(fixture.send(call()).status, 200);
        fixture.ok(&["stop"]);
        fixture.gate.await_exit();

        fixture.gate.restart();
        assert_eq!(fixture.send(call()).status, 200);
        fixture.resume(&session);
        assert_refused(&fixture.send(call()), "budget_exceeded");
        assert_eq!(fixture.origin.requests().len(), 2);
    }
}

#[test]
fn the_reviewer_sees_the_operation_that_an_ask_rule_holds() {
    let fixture = Fixture::reviewed(
        "models.apis = { 'new.test' = 'openai' }\nrules = [{ hosts = ['new.test'], action = 'ask' }]",
    );
    let call = |body| fixture.send(Request::post(NEW, "/v1/responses", body));
    assert_refused(&call(r#"{"tools":[{"type":"mcp"}]}"#), "operation_denied");
    fixture.origin.assert_untouched();
    call(r#"{"model":"m"}"#);
    let operations = Vec::from_iter(
        fixture
            .reviews()
            .iter()
            .map(|review| review["operation"].clone()),
    );
    assert_eq!(operations, ["model.call m"]);
}
