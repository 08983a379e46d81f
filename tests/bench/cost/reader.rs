//! The simulated model. It has the same habits whoever asks, and knows a file only by what the request shows of it.

use brake1_testing::{Job, Reply, Repo};
use serde_json::json;

const READING_TURNS: usize = 2;
/// Each reading turn takes one in so many of the output tokens, and so does a recurrence check. The answer takes the rest.
const SHARE_OF_A_TURN: u64 = 5;

pub struct File {
    pub path: String,
    pub text: String,
}

pub struct Reader {
    /// Most changed first.
    changed: Vec<File>,
    /// From the median size upwards.
    untouched: Vec<File>,
    /// What one evaluator thinks and writes in all.
    output_tokens: u64,
    /// A spend limit refuses the request that would bring the answer.
    pub is_interrupted: bool,
    /// The file and line of the finding that it raises, if it raises one.
    pub fault: Option<(String, String)>,
}

impl Reader {
    /// For the change from `main` to the head, of which it wants to see the `reads` most changed files.
    pub fn of(repo: &Repo, reads: usize, output_tokens: u64) -> Self {
        let text_file = |path: &str| {
            let text = std::fs::read_to_string(repo.dir.join(path)).ok().filter(|text| !text.trim().is_empty())?;
            Some(File { path: path.to_owned(), text })
        };
        let edits = edits(repo);
        let all = repo.git(&["ls-files", "-z"]);
        let mut untouched: Vec<_> = all
            .split('\0')
            .filter(|path| edits.iter().all(|(edited, _)| edited != path))
            .filter_map(text_file)
            .collect();
        untouched.sort_by_key(|file| file.text.len());
        Self {
            changed: edits.iter().filter_map(|(path, _)| text_file(path)).take(reads).collect(),
            untouched: untouched.split_off(untouched.len() / 2),
            output_tokens,
            is_interrupted: false,
            fault: None,
        }
    }

    pub fn reply(&self, job: &Job) -> Reply {
        let of_a_turn = self.output_tokens / SHARE_OF_A_TURN;
        if job.is_recurrence {
            return Reply::Thinks(of_a_turn, job.clean().into());
        }
        let shown: Vec<_> = job.context.lines().chain(job.prompt.lines()).collect();
        let is_unseen = |file: &&File| !is_shown_whole(&file.text, &shown);

        let is_claude_code = job.request["tools"].as_array().unwrap().iter().any(|tool| tool["name"] == "Read");
        let read = |tool, path: String| {
            if is_claude_code { ("Read", json!({ "file_path": path })) } else { (tool, json!({ "path": path })) }
        };
        // By hand the whole diff is in the prompt, so what brake1 leaves out of it must be paid for too.
        let folder = shown.iter().find_map(|line| Some(format!("{}/", line.strip_prefix("The attachments are in ")?)));
        let patches =
            shown.iter().filter_map(|line| line.strip_prefix("NOT SHOWN: read the attachment ")?.strip_suffix('.'));
        let patches = patches.map(|name| read("read_attachment", folder.clone().unwrap_or_default() + name));
        let file = |file: &File| read("read", file.path.clone());
        let changed = patches.chain(self.changed.iter().filter(is_unseen).map(file)).filter(|_| job.turn == 0);
        let untouched = self.untouched.iter().filter(is_unseen).nth(job.turn).map(file);
        let answer = match &self.fault {
            _ if job.turn < READING_TURNS => {
                return Reply::Thinks(of_a_turn, Reply::Tools(changed.chain(untouched).collect()).into());
            }
            _ if self.is_interrupted => {
                return Reply::Error(400, "invalid_request_error", "You have reached your specified API usage limits");
            }
            Some((path, line)) => job.finds(path, 1, line, "This line is wrong."),
            None => job.clean(),
        };
        Reply::Thinks(self.output_tokens - of_a_turn * READING_TURNS as u64, answer.into())
    }
}

/// The changed paths with the lines added and removed in each, most changed first.
pub fn edits(repo: &Repo) -> Vec<(String, usize)> {
    let numstat = repo.git(&["diff", "--numstat", "-z", "-M", "main...HEAD"]);
    let (mut fields, mut edits) = (numstat.split('\0'), Vec::new());
    while let Some([added, removed, path]) =
        fields.next().map(|field| field.splitn(3, '\t').collect::<Vec<_>>()).as_deref()
    {
        // A rename's two names follow in fields of their own.
        let path = if path.is_empty() { fields.nth(1).unwrap() } else { path };
        edits.push((path.to_owned(), added.parse().unwrap_or(0) + removed.parse().unwrap_or(0)));
    }
    edits.sort_by_key(|(_, lines)| std::cmp::Reverse(*lines));
    edits
}

/// Every line of the file is there and in order, bare or as a line of a diff.
fn is_shown_whole(text: &str, shown: &[&str]) -> bool {
    let mut shown = shown.iter();
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    lines.all(|line| shown.any(|seen| *seen == line || seen.strip_prefix([' ', '+']) == Some(line)))
}
