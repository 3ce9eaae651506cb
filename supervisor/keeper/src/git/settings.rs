//! The git settings that a jail gets: the user's identity and habits, and nothing that could hold a token.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use sandbox_profiles::profile::star_match;

use super::config::{self, Entry};
use crate::planner::Planner;
use crate::resolve::{read_exactly, resolve};
use crate::stage;
use crate::stamps::Stamps;

const PASSED: &str = "user.name user.email user.useconfigonly author.name author.email committer.name committer.email \
    init.defaultbranch core.autocrlf core.eol core.safecrlf core.quotepath core.whitespace core.abbrev \
    pull.rebase pull.ff push.default merge.ff merge.conflictstyle rebase.autostash rebase.autosquash rebase.updaterefs \
    rerere.enabled diff.algorithm diff.renames diff.noprefix diff.mnemonicprefix log.date branch.sort tag.sort \
    fetch.prune color.ui advice.* safe.directory protocol.*.allow";
/// Without its filter, a repository that uses Git LFS would get its large files committed whole.
const LFS: &str = "filter.*.clean filter.*.smudge filter.*.process filter.*.required";
pub const HELPER_PATHS: &str = "core.hookspath core.fsmonitor";
const MAX_FILE: u64 = 1 << 20;
const MAX_FILES: usize = 32;

/// The variable that makes git in the jail read these settings. Its own `--global` ones still beat them.
pub fn variable(settings: &Path) -> Vec<u8> {
    [b"GIT_CONFIG_SYSTEM=", settings.join("gitconfig").as_os_str().as_encoded_bytes()].concat()
}

pub struct Published {
    pub stamps: Stamps,
    /// The user's settings that make the host's git run something from a path.
    pub helpers: Vec<Entry>,
}

/// Writes the settings for this session's jails, which find them in `settings`.
pub fn publish(
    planner: &Planner,
    variables: &BTreeMap<String, String>,
    settings: &Path,
) -> io::Result<Published> {
    let home = &planner.site.home.real;
    let folder =
        variables.get("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from).join("git");
    let mut reader = Reader {
        planner,
        stamps: Stamps::default(),
        passed: Vec::new(),
        helpers: Vec::new(),
        excludes: folder.join("ignore"),
        files: 0,
    };
    match variables.get("GIT_CONFIG_GLOBAL") {
        Some(file) => reader.read(Path::new(file)),
        None => [folder.join("config"), home.join(".gitconfig")].iter().for_each(|file| reader.read(file)),
    }

    // An untracked hidden file must not be swept into a commit in its masked form.
    let excludes = reader.excludes.clone();
    let mut ignore =
        reader.load(&excludes).filter(|(_, planted)| !planted).map(|(text, _)| text).unwrap_or_default();
    let (profile, extra) = (&planner.profile, &planner.tightening.hidden);
    for (mark, patterns) in [("", &profile.hidden), ("!", &profile.shown), ("", extra)] {
        for pattern in patterns {
            ignore.extend(format!("\n{mark}**/{}", String::from(pattern.clone())).bytes());
        }
    }
    let folder = settings.display().to_string().replace('\\', r"\\").replace('"', "\\\"");
    let own = format!("[core]\n\texcludesFile = \"{folder}/gitignore\"\n");
    let settings = format!("[include]\n\tpath = /etc/gitconfig\n{}{own}", config::write(&reader.passed));
    for (name, content) in [("gitconfig", settings.as_bytes()), ("gitignore", &ignore)] {
        fs::write("stage/next", content)?;
        fs::rename("stage/next", Path::new(stage::SETTINGS).join(name))?;
    }
    Ok(Published { stamps: reader.stamps, helpers: reader.helpers })
}

struct Reader<'a> {
    planner: &'a Planner,
    stamps: Stamps,
    passed: Vec<Entry>,
    helpers: Vec<Entry>,
    excludes: PathBuf,
    files: usize,
}

impl Reader<'_> {
    /// A file's content, and whether a jail could have had a hand in it.
    fn load(&mut self, file: &Path) -> Option<(Vec<u8>, bool)> {
        self.files += 1;
        let resolved = (self.files <= MAX_FILES && self.stamps.depends_on(file)).then(|| resolve(file))??;
        Some((read_exactly(&resolved.real, MAX_FILE).ok()?, resolved.depends_on(&self.planner.writable())))
    }

    fn read(&mut self, file: &Path) {
        let Some((text, planted)) = self.load(file) else { return };
        for entry in config::parse(&text).0 {
            let is_lfs = entry.is_one_of(LFS) && entry.subsection.as_deref() == Some("lfs");
            if entry.is_one_of(PASSED) || is_lfs {
                self.passed.push(entry);
            } else if entry.is_one_of(HELPER_PATHS) {
                self.helpers.push(entry);
            } else if planted {
                continue;
            } else if entry.is_one_of("core.excludesfile") {
                self.excludes = self.expand(entry.text(), file);
            } else if entry.is_one_of("include.path")
                || (entry.is_one_of("includeif.*.path") && self.applies(&entry, file))
            {
                self.read(&self.expand(entry.text(), file));
            }
        }
    }

    fn expand(&self, path: &str, from: &Path) -> PathBuf {
        path.strip_prefix("~/")
            .map_or_else(|| from.with_file_name(path), |rest| self.planner.site.home.real.join(rest))
    }

    /// Whether an `includeIf` names this workspace's repository, by its folder or by a remote's address.
    fn applies(&self, entry: &Entry, file: &Path) -> bool {
        let git_folder =
            self.planner.common_git.clone().unwrap_or_else(|| self.planner.site.workspace.join(".git"));
        let condition = entry.subsection.as_deref().unwrap_or_default();
        if let Some(pattern) = condition.strip_prefix("hasconfig:remote.*.url:") {
            let entries =
                config::parse(&read_exactly(&git_folder.join("config"), MAX_FILE).unwrap_or_default()).0;
            return entries.iter().any(|entry| {
                entry.is_one_of("remote.*.url") && star_match(pattern.as_bytes(), entry.text().as_bytes())
            });
        }
        let Some((kind @ ("gitdir" | "gitdir/i"), written)) = condition.split_once(':') else { return false };
        let start = match written.strip_prefix("./").unwrap_or(written) {
            _ if !written.starts_with(['/', '~']) && !written.starts_with("./") => format!("*/{written}"),
            anchored => self.expand(anchored, file).display().to_string(),
        };
        let fold = |text: String| if kind == "gitdir/i" { text.to_lowercase() } else { text };
        let pattern = fold(start + if written.ends_with('/') { "*" } else { "" });
        star_match(pattern.as_bytes(), fold(git_folder.display().to_string()).as_bytes())
    }
}
