//! Variables as text for a shell or a dotenv file.

use anyhow::{bail, ensure};

/// What will read the text.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub(crate) enum Format {
    /// sh, bash and zsh
    #[cfg_attr(feature = "cli", value(alias = "bash", alias = "zsh"))]
    Sh,
    /// fish
    Fish,
    /// NAME=value lines, as `docker run --env-file` reads them
    Dotenv,
}

/// One line for each variable, which sets and exports it.
pub(crate) fn assign(format: Format, variables: &[(String, String)]) -> anyhow::Result<String> {
    let mut script = String::new();
    for (name, value) in variables {
        check_name(name)?;
        script += &match format {
            Format::Sh => format!("export {name}='{}'\n", value.replace('\'', r"'\''")),
            Format::Fish => {
                let value = value.replace('\\', r"\\").replace('\'', r"\'");
                format!("set -gx {name} '{value}';\n")
            }
            // Readers of dotenv files disagree about quotes, so none are used where none are needed.
            Format::Dotenv if !value.contains(['\'', '"', '#', '$', '\\', '\n', '\r']) => {
                format!("{name}={value}\n")
            }
            Format::Dotenv if !value.contains(['\'', '\n', '\r']) => format!("{name}='{value}'\n"),
            Format::Dotenv => bail!("the value of {name} cannot be written in a dotenv file"),
        };
    }
    Ok(script)
}

/// Makes the shell note the present values, unless it has already, for [`restore`].
///
/// They may be real secrets, so they stay in variables that the shell does not export.
pub(crate) fn remember(format: Format, names: &[&str]) -> anyhow::Result<String> {
    names.iter().try_for_each(|name| check_name(name))?;
    let names = names.join(" ");
    Ok(match format {
        // A leading `v` tells an empty value from none. Under `set -a` the note would be exported.
        Format::Sh => format!(
            "case $- in (*a*) ;; (*) for _eg in {names}; do \
             eval \"_eg_was_$_eg=\\${{_eg_was_$_eg-\\${{$_eg+v\\$$_eg}}}}\"; done; unset _eg;; esac;\n"
        ),
        Format::Fish => format!(
            "for _eg in {names}; set -q _eg_was_$_eg; or set -gu _eg_was_$_eg $$_eg; end; set -e _eg;\n"
        ),
        Format::Dotenv => String::new(),
    })
}

/// Puts back what [`remember`] noted, and unsets a variable of which there is no note.
pub(crate) fn restore(format: Format, names: &[&str]) -> anyhow::Result<String> {
    ensure!(
        format != Format::Dotenv,
        "a dotenv file cannot unset variables: delete the file instead"
    );
    let mut script = String::new();
    for name in names {
        check_name(name)?;
        let was = format!("_eg_was_{name}");
        script += &if format == Format::Sh {
            format!(
                "if [ -n \"${{{was}-}}\" ]; then export {name}=\"${{{was}#v}}\"; else unset {name}; fi; unset {was};\n"
            )
        } else {
            format!(
                "if set -q {was}[1]; set -gx {name} ${was}; else; set -eg {name}; end; set -e {was}; true;\n"
            )
        };
    }
    Ok(script)
}

fn check_name(name: &str) -> anyhow::Result<()> {
    ensure!(
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "{name:?} is not a name that a shell can give a variable"
    );
    Ok(())
}
