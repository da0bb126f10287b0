//! Clients that change while the gate runs.

use super::*;

/// An open connection of each team, on which a request has passed.
fn connections(f: &Fixture) -> [Wire; 2] {
    ["a", "b"].map(|team| {
        let mut wire = open(&f.gate, team, HOST, f.secure.port);
        assert_works(f, &mut wire);
        wire
    })
}

#[track_caller]
fn assert_works(f: &Fixture, wire: &mut Wire) {
    let request = get("/").port(f.secure.port).origin_form();
    assert_eq!(wire.send(request).response().status, 200);
}

#[test]
fn a_removed_client_is_cut_off_and_the_other_goes_on() {
    let f = Fixture::with(teams(""));
    let [mut a, mut b] = connections(&f);
    f.gate.write_policy(&format!(
        "{ALLOW}clients.b = {{ token.file = 'b.token', policy = 'b.toml' }}"
    ));
    reload(&f.gate);
    assert!(a.rest().is_empty());
    assert_unknown(&f, || f.send(Via::Proxy, &from("a", HOST)));
    assert_works(&f, &mut b);
}

#[test]
fn an_old_token_stops_at_once_and_a_new_one_starts_at_a_reload() {
    let f = Fixture::with(teams(""));
    let [mut a, mut b] = connections(&f);
    f.gate.home.write("a.token", token("a2"));
    assert_unknown(&f, || f.send(Via::Proxy, &from("a", HOST)));
    reload(&f.gate);
    assert!(a.rest().is_empty());
    f.passes(Via::Proxy, &from("a2", "a.test"));
    assert_works(&f, &mut b);
}

#[test]
fn a_connection_from_before_there_were_clients_does_not_outlast_them() {
    let setup = teams("");
    setup.write_policy(ALLOW);
    let f = Fixture::with(setup);
    let mut stranger = f.gate.open(Via::Tls, HOST, f.secure.port).unwrap();
    assert_works(&f, &mut stranger);
    f.gate.write_policy(&format!("{ALLOW}{TWO_TEAMS}"));
    reload(&f.gate);
    assert!(stranger.rest().is_empty());
}

#[test]
fn a_layer_that_breaks_and_is_mended_keeps_its_aliases() {
    let random_alias = layer("a", "").replace("alias =", "# alias =");
    let f = Fixture::with(teams("").file("a.toml", &random_alias));
    let exports = || f.gate.home.run(&["env", "--client", "a"]).stdout;
    let (before, [mut a, mut b]) = (exports(), connections(&f));
    assert_mentions(&before, &["API_KEY"]);

    f.gate.home.write("a.toml", "[network");
    assert_mentions(&reload(&f.gate), &["client `a` is refused", "a.toml:1"]);
    assert!(a.rest().is_empty());
    f.refuses(Via::Proxy, &from("a", HOST), "client_not_allowed");
    assert_works(&f, &mut b);

    f.gate
        .home
        .write("a.toml", random_alias.replace("a.test", "new.test"));
    assert_mentions(
        &reload(&f.gate),
        &["clients.a.network.allowed_domains", "new.test"],
    );
    f.passes(Via::Proxy, &from("a", "new.test"));
    assert_eq!(exports(), before);
}
