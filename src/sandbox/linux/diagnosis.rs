//! Says why a machine refuses to make a sandbox, and what to change.

use std::io;
use std::path::Path;

use super::init::INIT_NAME;

/// The profile that lets this program use user namespaces under Ubuntu's restriction.
const APPARMOR_PROFILE: &str = include_str!("../../../config/apparmor/egressgate");
const PROFILE_ATTACHMENT: &str = "/usr/{,local/}bin/egressgate";

/// What a machine says about itself.
#[derive(Default)]
struct Machine {
    kernel: Option<(u32, u32)>,
    apparmor_restricts: bool,
    clone_is_disabled: bool,
    has_no_quota: bool,
    is_container: bool,
}

/// Adds the likely cause and its fix to an error from making the sandbox.
pub(super) fn explain(error: anyhow::Error) -> anyhow::Error {
    let code = error.chain().find_map(|cause| {
        let from_rustix = cause
            .downcast_ref::<rustix::io::Errno>()
            .map(|errno| errno.raw_os_error());
        from_rustix.or(cause
            .downcast_ref::<io::Error>()
            .and_then(io::Error::raw_os_error))
    });
    let refusals = [
        libc::EPERM,
        libc::EACCES,
        libc::ENOSPC,
        libc::ENOSYS,
        libc::EINVAL,
        libc::EBUSY,
    ];
    if !code.is_some_and(|code| refusals.contains(&code)) {
        return error;
    }
    anyhow::anyhow!(
        "cannot isolate the command: {error:#}\n{}\n\
         --no-isolation runs it with proxy variables alone, which it is free to ignore.",
        Machine::read().advice()
    )
}

/// Finds the obstacles that would show only later, and less clearly.
pub(super) fn check_machine() -> anyhow::Result<()> {
    anyhow::ensure!(
        !std::fs::read("/proc/1/comm").is_ok_and(|name| name.trim_ascii() == INIT_NAME.to_bytes()),
        "this is already inside `egressgate run`, which cannot be nested"
    );
    Ok(())
}

/// The AppArmor profile for this very binary.
pub(crate) fn apparmor_profile() -> io::Result<String> {
    let mut quoted = String::from('"');
    for byte in std::env::current_exe()?
        .into_os_string()
        .into_encoded_bytes()
    {
        match byte {
            b'/' | b'.' | b'-' | b'_' | b' ' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => {
                quoted.push(byte.into());
            }
            _ => quoted.push_str(&format!("\\{byte:03o}")),
        }
    }
    Ok(APPARMOR_PROFILE.replace(PROFILE_ATTACHMENT, &(quoted + "\"")))
}

impl Machine {
    fn read() -> Self {
        let read =
            |name: &str| std::fs::read_to_string(Path::new("/proc").join(name)).unwrap_or_default();
        let release = read("sys/kernel/osrelease");
        let mut numbers = release
            .split(['.', '-'])
            .map_while(|number| number.trim().parse().ok());
        let is_user = !rustix::process::geteuid().is_root();
        Self {
            kernel: numbers.next().zip(numbers.next()),
            apparmor_restricts: is_user
                && read("sys/kernel/apparmor_restrict_unprivileged_userns") == "1\n",
            clone_is_disabled: is_user && read("sys/kernel/unprivileged_userns_clone") == "0\n",
            has_no_quota: read("sys/user/max_user_namespaces") == "0\n",
            is_container: [
                "/.dockerenv",
                "/run/.containerenv",
                "/run/secrets/kubernetes.io",
            ]
            .iter()
            .any(|marker| Path::new(marker).exists()),
        }
    }

    fn advice(&self) -> &'static str {
        if self.kernel.is_some_and(|version| version < (5, 15)) {
            "The kernel is too old: Linux 5.15 or later is needed."
        } else if self.has_no_quota {
            "User namespaces are turned off. Turn them on with:\n  \
             sudo sysctl -w user.max_user_namespaces=10000"
        } else if self.clone_is_disabled {
            "User namespaces are turned off for ordinary users. Turn them on with:\n  \
             sudo sysctl -w kernel.unprivileged_userns_clone=1"
        } else if self.is_container {
            "This container does not allow namespaces. Use `egressgate serve` as a sidecar, or start it with:\n  \
             --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
        } else if self.apparmor_restricts {
            "AppArmor keeps user namespaces from programs that have no profile. Install one with:\n  \
             egressgate doctor --apparmor-profile | sudo tee /etc/apparmor.d/egressgate\n  \
             sudo apparmor_parser -r /etc/apparmor.d/egressgate"
        } else {
            "A seccomp filter, a security module, a chroot or a limit under /proc/sys/user forbids it. \
             Lift that, or use `egressgate serve` behind a firewall."
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_obstacle_has_its_own_fix() {
        let plain = || Machine {
            kernel: Some((6, 8)),
            ..Machine::default()
        };
        for (machine, fix) in [
            (
                Machine {
                    apparmor_restricts: true,
                    ..plain()
                },
                "apparmor_parser",
            ),
            (
                Machine {
                    apparmor_restricts: true,
                    is_container: true,
                    ..plain()
                },
                "--security-opt",
            ),
            (
                Machine {
                    clone_is_disabled: true,
                    ..plain()
                },
                "unprivileged_userns_clone=1",
            ),
            (
                Machine {
                    kernel: Some((5, 4)),
                    ..plain()
                },
                "5.15",
            ),
        ] {
            assert!(machine.advice().contains(fix), "{fix}");
        }
    }
}
