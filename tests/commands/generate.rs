use serde_json::Value;

use crate::commands::{has_program, succeeded};
use crate::support::{Home, Outcome};

#[test]
fn the_schema_describes_keys_and_refuses_unknown_ones() {
    let schema: Value = succeeded(Home::new().run(&["generate", "schema"]))
        .stdout
        .parse()
        .unwrap();
    assert_eq!(schema["additionalProperties"], false);
    let allowed = &schema["$defs"]["Network"]["properties"]["allowed_domains"];
    assert_eq!(allowed["items"]["type"], "string");
    assert!(allowed["description"].is_string());
}

#[test]
fn each_shell_completes_a_flag() {
    for (shell, script) in [
        (
            "bash",
            "source ./loaded; COMP_WORDS=(egressgate report --fo) COMP_CWORD=2; _egressgate egressgate --fo report; echo $COMPREPLY",
        ),
        (
            "fish",
            "source ./loaded; complete -C 'egressgate report --fo'",
        ),
        // zsh completes only on a terminal, so this shows that it has loaded the function.
        (
            "zsh",
            "autoload compinit; compinit -uD; source ./loaded; functions $_comps[egressgate]",
        ),
    ] {
        if has_program(shell) {
            let home = Home::new();
            home.write(
                "loaded",
                succeeded(home.run(&["generate", "completions", shell])).stdout,
            );
            let outcome = Outcome::of(home.command_for(shell).args(["-c", script]));
            assert!(outcome.stdout.contains("--format"), "{shell}: {outcome:?}");
        }
    }
}

#[test]
fn man_shows_every_command_without_complaint() {
    if !has_program("man") {
        return;
    }
    let home = Home::new();
    home.write(
        "egressgate.1",
        succeeded(home.run(&["generate", "man"])).stdout,
    );
    let page = succeeded(Outcome::of(home.command_for("man").args([
        "--warnings",
        "-l",
        "egressgate.1",
    ])));
    assert_eq!(page.stderr, "");
    for words in [
        "egressgate serve",
        "--listen",
        "egressgate generate completions",
    ] {
        assert!(page.stdout.contains(words), "{words}: {}", page.stdout);
    }
}
