//! Reads many objects through one git process.

use std::{process::Stdio, time::Duration};

use anyhow::{Context as _, bail};
use tokio::{
    io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader},
    process::{Child, ChildStdin, ChildStdout},
};

use super::{Entry, Git, Mode, Patch};
use crate::ids::Sha;

/// The deadline is long, since a partial clone may have to fetch the object first.
const DEADLINE: Duration = Duration::from_mins(5);
/// This much of a blob tells whether it is binary.
const START_BYTES: u64 = 1 << 20;

pub struct Objects {
    _git: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

/// Of a blob over the caller's limit, only the start is kept in memory.
pub enum Blob {
    Bytes(Vec<u8>),
    TooBig { size: u64, start: Vec<u8> },
}

impl Git {
    /// A partial clone fetches an object only when it reads it itself, and a checkout that borrows its objects does not.
    pub async fn fetch_missing_blobs(&self, commit: &Sha) -> anyhow::Result<()> {
        let promisors =
            self.try_run(&["config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$"]).await?;
        if promisors.stdout.is_empty() {
            return Ok(());
        }
        let empty_tree = self.text(&["hash-object", "-t", "tree", "/dev/null"]).await?;
        // To count lines git needs every blob, and it asks for all that are missing in one request.
        self.run(&["diff-tree", "-r", "--shortstat", &empty_tree, commit.as_str()]).await.map(drop)
    }

    pub fn objects(&self) -> anyhow::Result<Objects> {
        let mut command = self.command(&["cat-file", "--batch"]);
        let mut git = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn())
            .context("cannot run git; install it and put it on the PATH")?;
        let (requests, replies) = git.stdin.take().zip(git.stdout.take()).context("git has no pipes")?;
        Ok(Objects { _git: git, requests, replies: BufReader::with_capacity(1 << 16, replies) })
    }
}

impl Objects {
    pub async fn blob(&mut self, sha: &Sha, max_bytes: u64) -> anyhow::Result<Blob> {
        let found = self.read(sha.as_str(), max_bytes).await?;
        Ok(found.with_context(|| format!("the repository lacks the object {sha}; fetch it again, whole"))?.1)
    }

    /// A submodule has no blob, so it reads as the line that names its commit.
    pub async fn content(&mut self, entry: &Entry) -> anyhow::Result<Blob> {
        match entry.mode {
            Mode::Submodule => Ok(Blob::Bytes(format!("commit {}\n", entry.sha).into())),
            _ => self.blob(&entry.sha, Patch::MAX_FILE_BYTES).await,
        }
    }

    /// A path that is missing from the commit, or that names a directory or a submodule, gives no file.
    pub async fn file(&mut self, commit: &Sha, path: &str, max_bytes: u64) -> anyhow::Result<Option<Blob>> {
        // Git would read a line break as a second request, and dies of a path that climbs out of the tree.
        if path.contains(['\n', '\r', '\0']) || path.split('/').any(|part| matches!(part, "." | "..")) {
            return Ok(None);
        }
        let found = self.read(&format!("{commit}:{path}"), max_bytes).await?;
        Ok(found.filter(|(kind, _)| kind == "blob").map(|(_, blob)| blob))
    }

    async fn read(&mut self, name: &str, max_bytes: u64) -> anyhow::Result<Option<(String, Blob)>> {
        let exchange = async {
            self.requests.write_all(format!("{name}\n").as_bytes()).await?;
            let mut header = String::new();
            self.replies.read_line(&mut header).await?;
            if header.ends_with(" missing\n") || header.ends_with(" submodule\n") {
                return Ok(None);
            }
            let [_, kind, size] = header.split_whitespace().collect::<Vec<_>>()[..] else { bail!("git stopped") };
            let size: u64 = size.parse()?;
            let blob = if size > max_bytes {
                let (mut blob, mut start) = ((&mut self.replies).take(size), Vec::new());
                (&mut blob).take(START_BYTES).read_to_end(&mut start).await?;
                tokio::io::copy_buf(&mut blob, &mut tokio::io::sink()).await?;
                Blob::TooBig { size, start }
            } else {
                let mut bytes = vec![0; usize::try_from(size)?];
                self.replies.read_exact(&mut bytes).await?;
                Blob::Bytes(bytes)
            };
            self.replies.read_u8().await?;
            Ok(Some((kind.to_owned(), blob)))
        };
        let result = tokio::time::timeout(DEADLINE, exchange).await;
        result.map_err(anyhow::Error::from).flatten().with_context(|| format!("cannot read {name} from git"))
    }
}
