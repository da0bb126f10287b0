//! A layer's budgets and services are its client's alone.

use super::*;

#[test]
fn each_client_spends_its_own_budget_and_a_reload_refills_none() {
    let own = "budgets = [{ hosts = ['*'], requests = 1 }]";
    let setup = teams("budgets = [{ hosts = ['*'], requests = 2 }]");
    let f = Fixture::with(setup.file("a.toml", own));
    for (team, allowance) in [("a", 1), ("b", 2)] {
        for _ in 0..allowance {
            f.passes(Via::Proxy, &from(team, HOST));
        }
        f.refuses(Via::Proxy, &from(team, HOST), "budget_exceeded");
    }
    reload(&f.gate);
    for team in ["a", "b"] {
        f.refuses(Via::Proxy, &from(team, HOST), "budget_exceeded");
    }
}

#[test]
fn at_a_limit_the_larger_team_gives_way_although_both_have_one_address() {
    let f = Fixture::with(teams("limits.max_connections = 6"));
    let _held = [(); 6].map(|()| open(&f.gate, "a", HOST, f.secure.port));
    f.passes(Via::Proxy, &from("b", HOST));
}

#[test]
fn a_repository_opens_only_to_the_client_that_names_it() {
    let setup = teams("")
        .file("a.toml", "repositories = [{ names = ['git.test/acme/a'] }]")
        .file("b.toml", "repositories = [{ names = ['git.test/acme/b'] }]");
    let f = Fixture::with(setup);
    let path = |name| format!("/acme/{name}.git/info/refs?service=git-upload-pack");
    for (team, other) in [("a", "b"), ("b", "a")] {
        let url = |name| format!("https://git.test{}", path(name));
        assert_eq!(f.gate.check(&["--client", team, &url(team)]).code, Some(0));
        assert_eq!(f.gate.check(&["--client", team, &url(other)]).code, Some(1));
        f.denial(team, &["operation_denied"], || {
            let request = Request::get("git.test", &path(other)).port(443);
            open(&f.gate, team, "git.test", 443)
                .send(request.origin_form())
                .response();
        });
    }
}
