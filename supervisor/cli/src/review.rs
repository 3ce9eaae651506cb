//! `diff`, `apply`, `discard`, `undo` and `preview`.

use std::path::{Component, Path, PathBuf};

use clap::Args;
use execgate_client::{Client, Error, Result, cannot, request};
use execgate_protocol::card::Style;
use execgate_protocol::{Card, Detail, Diff, OperatorCall, Review, Settled, Settlement, Text, Tone, escape};
use rustix::stdio::stdout;
use serde::Serialize;

use crate::arguments::Json;
use crate::output;

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Which {
    /// The project's folder [default: the enclosing git work tree, else the current directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Needed only if several sessions hold changes
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// The same
    #[arg(long, value_name = "NAME")]
    client: Option<String>,
    /// The same, by the id that `diff` shows
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    json: Json,
}

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Chosen {
    /// Only these, and what is beneath them
    paths: Vec<PathBuf>,
    #[command(flatten)]
    which: Which,
}

#[derive(Args)]
pub struct Show {
    /// Only the summary
    #[arg(long, conflicts_with = "patch")]
    stat: bool,
    /// Only a patch, which git can apply
    #[arg(long, short, conflicts_with = "json")]
    patch: bool,
    /// Fold nothing
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    chosen: Chosen,
}

#[derive(Args)]
pub struct Apply {
    /// Also the files that the host runs later, such as git hooks
    #[arg(long)]
    protected: bool,
    /// Apply only if what is held still has this token, from `diff --json` [default: the last diff's]
    #[arg(long)]
    token: Option<String>,
    #[command(flatten)]
    chosen: Chosen,
}

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    review: Review,
    #[serde(flatten)]
    diff: Diff,
}

impl Which {
    fn reviews(&self, client: &Client) -> Result<Vec<Review>> {
        let (place, _) = request::locate(self.workspace.as_deref(), "", "")?;
        let is = |wanted: &Option<String>, name: &String| wanted.as_ref().is_none_or(|wanted| wanted == name);
        let mut reviews: Vec<Review> = client.ask(&OperatorCall::Reviews)?;
        reviews.retain(|review| {
            review.workspace == place.workspace
                && is(&self.session, &review.session)
                && is(&self.client, &review.client)
                && is(&self.id, &review.id)
        });
        Ok(reviews)
    }

    /// Those that have anything to show.
    fn diffs(&self, client: &Client, detail: &Detail) -> Result<Vec<Shown>> {
        let mut shown = Vec::new();
        for review in self.reviews(client)? {
            let diff: Diff =
                client.ask(&OperatorCall::Diff { review: review.id.clone(), detail: detail.clone() })?;
            shown.extend((!diff.is_empty() || !diff.rescued.is_empty()).then_some(Shown { review, diff }));
        }
        Ok(shown)
    }

    fn settle(
        &self,
        client: &Client,
        review: Option<Review>,
        settlement: Settlement,
        verb: &str,
    ) -> Result<()> {
        let settled: Settled = match review {
            Some(review) => client.ask(&OperatorCall::Settle { review: review.id, settlement })?,
            None => Settled::default(),
        };
        if self.json.json {
            return output::json(&settled);
        }
        settled.paths.iter().try_for_each(|path| output::line(&format!("  {}", path.spelled())))?;
        output::line(&format!("{verb} {} change{}", settled.count, if settled.count == 1 { "" } else { "s" }))
    }
}

impl Chosen {
    /// Absolute, by their spelling: they may exist only in the copy.
    fn paths(&self) -> Result<Vec<Text>> {
        let (_, cwd) = request::locate(self.which.workspace.as_deref(), "", "")?;
        Ok(self
            .paths
            .iter()
            .map(|given| tidy(&Path::new(&cwd).join(given)).into_os_string().into())
            .collect())
    }

    /// The one session that holds anything. With no paths, it is no error if none does.
    fn only(&self, client: &Client) -> Result<Option<Review>> {
        let mut holding = self.which.diffs(client, &Detail { is_glance: true, ..Detail::default() })?;
        holding.retain(|shown| !shown.diff.is_empty());
        if holding.len() > 1 {
            let names: Vec<_> = holding.iter().map(|shown| heading(&shown.review)).collect();
            return Err(Error(format!(
                "several sessions hold changes. Choose with --client, --session or --id:\n{}",
                names.join("\n")
            )));
        }
        if holding.is_empty() && !self.paths.is_empty() {
            return Err(Error("no changes are held".into()));
        }
        Ok(holding.pop().map(|shown| shown.review))
    }
}

/// Takes out each `..` by its spelling.
pub fn tidy(given: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for part in given.components() {
        if part == Component::ParentDir { _ = path.pop() } else { path.push(part) }
    }
    path
}

fn heading(Review { id, client, session, .. }: &Review) -> String {
    format!("client {client}, session {session} (id {id})")
}

pub fn diff(client: &Client, Show { stat, patch, all, chosen }: Show) -> Result<()> {
    let detail = Detail { patch: !stat, all, paths: chosen.paths()?, is_glance: false };
    let shown = chosen.which.diffs(client, &detail)?;
    if chosen.which.json.json {
        return output::json(&shown);
    }
    // On a terminal, a file's own bytes could redraw the screen.
    if patch && !rustix::termios::isatty(stdout()) {
        return shown.iter().try_for_each(|shown| output::write(stdout(), &shown.diff.to_patch()));
    }
    let colour = output::has_colour(stdout());
    for Shown { review, diff } in &shown {
        let mut lines = vec![(Tone::Heading, escape::line(&format!("Held by {}", heading(review))))];
        lines.extend(diff.patch_lines());
        // Last, so that a long patch cannot push the warnings off the screen.
        lines.extend(diff.summary());
        let text: String =
            lines.iter().map(|(tone, text)| Style::from(*tone).paint(text, colour) + "\n").collect();
        output::write(stdout(), text.as_bytes())?;
    }
    if shown.is_empty() { output::line("no changes are held") } else { Ok(()) }
}

pub fn apply(client: &Client, Apply { protected, token, chosen }: Apply) -> Result<()> {
    let settlement = Settlement::Apply { paths: chosen.paths()?, token, protected };
    chosen.which.settle(client, chosen.only(client)?, settlement, "applied")
}

pub fn discard(client: &Client, chosen: Chosen) -> Result<()> {
    chosen.which.settle(
        client,
        chosen.only(client)?,
        Settlement::Discard { paths: chosen.paths()? },
        "discarded",
    )
}

pub fn undo(client: &Client, which: Which) -> Result<()> {
    let latest = which
        .reviews(client)?
        .into_iter()
        .filter(|review| review.applied_ms.is_some())
        .max_by_key(|review| review.applied_ms);
    let latest = latest.ok_or_else(|| cannot("undo")("there is no apply to reverse in this workspace"))?;
    which.settle(client, Some(latest), Settlement::Undo, "reversed")
}

pub fn preview(client: &Client, id: String, Json { json }: Json) -> Result<()> {
    let card: Card = client.ask(&OperatorCall::Preview { id })?;
    if json {
        output::json(&card)
    } else {
        output::write(stdout(), card.to_text(output::has_colour(stdout())).as_bytes())
    }
}
