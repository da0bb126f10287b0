//! Maven 3.9 beside `serve`.

use crate::proxy::fixture::*;
use crate::support::*;

const PARENT: &str = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>";

fn pom(content: &str) -> String {
    format!(
        "<project><modelVersion>4.0.0</modelVersion>{content}<packaging>pom</packaging></project>"
    )
}

#[test]
fn maven_fetches_through_the_gate() {
    if !has_program("mvn3.9") {
        return;
    }
    let origin = Origin::answering(Speaks::Tls, async |_| {
        http::Response::new(full(pom(PARENT)))
    });
    let gate = Gate::start(ALLOW);
    let url = format!("https://{HOST}:{}/", origin.port);
    let mirror = format!("<mirror><id>m</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror>");
    (gate.home).write(
        "settings.xml",
        format!("<settings><mirrors>{mirror}</mirrors></settings>"),
    );
    (gate.home).write(
        "pom.xml",
        pom(&format!(
            "<parent>{PARENT}</parent><artifactId>app</artifactId>"
        )),
    );
    let script =
        "eval \"$(\"$0\" env)\" && mvn3.9 -B -s settings.xml -Dmaven.repo.local=repo validate";
    let mut shell = gate.home.command_for("sh");
    shell.env("MAVEN_OPTS", "-XX:TieredStopAtLevel=1");
    let outcome = Outcome::of(
        shell
            .args(["-c", script])
            .arg(env!("CARGO_BIN_EXE_egressgate")),
    );
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    assert_eq!(
        gate.events("decision")[0]["path"],
        "/test/parent/1/parent-1.pom"
    );
}
