//! Odd files in what is held, and links in the real tree.

use std::fs;

use execgate_protocol::Settlement;
use rustix::mount::{MountFlags, mount_remount};

use super::fixture::{Fixture, apply, discard, tree};
use super::{INTERRUPTION, at_step, in_namespace};
use crate::folder::Folder;
use crate::{Held, Root};

const OUTSIDE: &str = "mkdir d ../outside; echo old > d/f; echo canary > ../outside/f";

#[test]
fn no_link_is_followed_out_of_the_workspace() {
    in_namespace(|| {
        let mut fixture = Fixture::new(&format!("{OUTSIDE}; ln -s ../outside out"));
        let outside = tree(&fixture.top.join("outside"));
        fixture.session("rm out; mkdir out; echo held | tee out/f d/f; ln -s ../outside/f leak");
        assert!(!String::from_utf8_lossy(&fixture.diff().to_patch()).contains("canary"));
        fixture.perform(&apply(&["out/f", "leak"])).unwrap();
        assert_eq!(fixture.user("readlink leak; cat out/f"), "../outside/f\nheld");

        fixture.user("mv d e; ln -s ../outside d");
        assert!(!String::from_utf8_lossy(&fixture.diff().to_patch()).contains("canary"));
        fixture.assert_refuses(&apply(&["d/f"]), "d (you changed it");
        fixture.user("rm -r out; ln -s ../outside out");
        fixture.assert_refuses(&Settlement::Undo, "out/f (you deleted it");
        assert_eq!(tree(&fixture.top.join("outside")), outside);
    });
}

#[test]
fn nor_one_that_is_swapped_in_during_an_apply() {
    in_namespace(|| {
        let mut refusals = 0;
        for step in 0.. {
            let mut fixture = Fixture::new(OUTSIDE);
            let (real, outside) = (fixture.real.clone(), tree(&fixture.top.join("outside")));
            fixture.session("echo held | tee d/f d/g");
            at_step(step, move || {
                fs::rename(real.join("d"), real.join("e")).unwrap();
                std::os::unix::fs::symlink("../outside", real.join("d")).unwrap();
            });
            refusals += usize::from(fixture.perform(&apply(&[])).is_err());
            assert_eq!(tree(&fixture.top.join("outside")), outside, "step {step}");
            if INTERRUPTION.take().is_some() {
                break;
            }
        }
        assert!(refusals > 5);
    });
}

#[test]
fn set_id_bits_and_extended_attributes_are_not_carried() {
    in_namespace(|| {
        let mut fixture = Fixture::on_disk("echo old | tee f g; chmod 4755 g");
        assert_eq!(fixture.session("echo x | tee n g; chmod 6755 f n; stat -c %a n"), "x\n6755");
        let mark = |path| rustix::fs::setxattr(path, "user.mark", b"1", rustix::fs::XattrFlags::empty());
        fixture.command(|view| mark(view.join("n")).unwrap());
        assert_eq!(fixture.lines()[0], "changed f (mode 644 -> 755, its set-id bit is not applied)");
        fixture.perform(&apply(&[])).unwrap();
        assert_eq!(fixture.user("stat -c %a f g n"), "755\n755\n755");
        assert!(rustix::fs::getxattr(fixture.real.join("n"), "user.mark", &mut [0; 8]).is_err());
        fixture.perform(&Settlement::Undo).unwrap();
        assert_eq!(fixture.user("stat -c %a f g"), "644\n755");
    });
}

#[test]
fn odd_files_are_shown_and_applied_without_a_hang() {
    in_namespace(|| {
        let mut fixture = Fixture::new("mkdir d; echo old | tee f d/f");
        fixture.session(
            r#"rm f; mkfifo f pipe; truncate -s 1T huge; echo end >> huge; ln huge twin
            mkdir shut; echo x > shut/in; chmod 0 shut/in shut; printf '\033[2J\n' > "$(printf 'b\377\033')""#,
        );
        let forge =
            |path| rustix::fs::setxattr(path, "user.overlay.opaque", b"y", rustix::fs::XattrFlags::empty());
        // Some kernels refuse it, and others store it under another name.
        let _ = fixture.command(|view| forge(view.join("d")));
        let expected = [
            r"added b\xff\x1b (+1 -0)",
            "deleted f (+0 -1, a socket, FIFO or device is not applied)",
            "added huge (binary, 1024.0 GiB)",
            "added pipe (a socket, FIFO or device is not applied)",
            "added shut/in (+1 -0, mode 000)",
            "added twin (binary, 1024.0 GiB)",
        ];
        assert_eq!(fixture.lines(), expected);
        assert_eq!(fixture.diff().changes[0].patch_lines()[1].1, r"+\x1b[2J");
        assert_eq!(fixture.perform(&apply(&[])).unwrap().count, 5);
        assert_eq!(
            fixture.user("echo $(ls -A | wc -l; tail -c 4 twin; stat -c %h huge; cat shut/in d/f)"),
            "5 end 2 x old"
        );
    });
}

#[test]
fn a_very_deep_tree_is_refused_and_can_be_discarded() {
    in_namespace(|| {
        let mut fixture = Fixture::new("");
        fixture.command(|view| {
            let top = Folder::trusted(view).unwrap();
            (0..3000).fold(top, |folder, _| folder.make_folder("deeper-and-on").unwrap());
            fs::write(view.join("f"), "held").unwrap();
        });
        assert!(fixture.perform(&apply(&[])).unwrap_err().0.contains("too long to apply"));
        fixture.perform(&apply(&["f"])).unwrap();
        fixture.perform(&discard(&["deeper-and-on"])).unwrap();
        assert!(fixture.held.is_empty());
        assert_eq!(fixture.user("ls -A"), "f");
    });
}

#[test]
fn a_full_or_read_only_disk_changes_nothing() {
    in_namespace(|| {
        let mut fixture = Fixture::new("echo old > a; yes | head -c 30000000 > ballast");
        fixture.session("echo held > a; yes | head -c 5000000 > b");
        assert!(fixture.perform(&apply(&[])).unwrap_err().0.contains("No space left"));
        assert_eq!(fixture.user("ls -A; cat a; rm ballast"), "a\nballast\nold");
        mount_remount(&fixture.real, MountFlags::BIND | MountFlags::RDONLY, "").unwrap();
        fixture.assert_refuses(&apply(&[]), "Read-only");
        mount_remount(&fixture.real, MountFlags::BIND, "").unwrap();
        assert_eq!(fixture.perform(&apply(&[])).unwrap().count, 2);
    });
}

#[test]
fn changes_can_be_discarded_when_the_workspace_is_gone_and_another_format_is_refused() {
    in_namespace(|| {
        let mut fixture = Fixture::on_disk("");
        fixture.session("echo held > f");
        fs::remove_dir(&fixture.real).unwrap();
        assert!(fixture.perform(&apply(&[])).unwrap_err().0.contains("No such file"));
        fixture.perform(&discard(&[])).unwrap();
        assert!(fixture.held.is_empty());

        fs::write(fixture.top.join("store/format"), "held changes 2\n").unwrap();
        let root = Root { path: fixture.real.clone(), lower: fixture.real.clone() };
        assert!(
            Held::open(&fixture.top.join("store"), vec![root]).err().unwrap().0.contains("another format")
        );
    });
}
