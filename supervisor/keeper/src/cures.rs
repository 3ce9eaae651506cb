//! What to do on this host when it refuses namespaces.

use std::path::Path;

const SERVICE: &str = "or have root run the service, `execgate serve --system`";
const REDUCED: &str =
    "Failing that, the operator can accept a weaker jail, with `tier = \"reduced\"` in the policy";

pub fn for_namespaces() -> String {
    let setting = |name: &str| {
        Some(
            std::fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/")))
                .ok()?
                .trim()
                .to_owned(),
        )
    };
    let is_container = ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists());
    format!("{}. {REDUCED}", cure(&setting, is_container))
}

fn cure(setting: &dyn Fn(&str) -> Option<String>, is_container: bool) -> String {
    let is = |name: &str, value: &str| setting(name).is_some_and(|found| found == value);
    let mut limits = ["user", "mnt", "pid", "net", "ipc", "uts"]
        .into_iter()
        .map(|kind| format!("user.max_{kind}_namespaces"));
    if let Some(limit) = limits.find(|limit| is(limit, "0")) {
        format!("This host allows none, as {limit} is 0. Root raises it with `sysctl {limit}=15000`")
    } else if is_container {
        "This container forbids them. Docker allows them with `--security-opt seccomp=unconfined --security-opt \
         apparmor=unconfined --security-opt systempaths=unconfined`"
            .into()
    } else if is("kernel.unprivileged_userns_clone", "0") {
        format!("This host keeps them for root. Set `sysctl kernel.unprivileged_userns_clone=1`, {SERVICE}")
    } else if is("kernel.apparmor_restrict_unprivileged_userns", "1") {
        format!(
            "AppArmor restricts them here. Install execgate's package, which has a profile that allows them, {SERVICE}"
        )
    } else {
        format!(
            "Something that execgate runs under forbids them, such as another sandbox or a chroot. Run it outside, {SERVICE}"
        )
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_host_gets_its_own_cure() {
        for (name, value, is_container, cure) in [
            ("user.max_net_namespaces", "0", true, "sysctl user.max_net_namespaces="),
            ("kernel.unprivileged_userns_clone", "0", false, "unprivileged_userns_clone=1"),
            ("kernel.apparmor_restrict_unprivileged_userns", "1", false, "AppArmor"),
            ("kernel.apparmor_restrict_unprivileged_userns", "1", true, "seccomp=unconfined"),
            ("kernel.unprivileged_userns_clone", "1", false, "another sandbox"),
        ] {
            let said = super::cure(&|asked| (asked == name).then(|| value.into()), is_container);
            assert!(said.contains(cure), "{said}");
        }
    }
}
