//! A scratch git repository.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

#[derive(Clone)]
pub struct Repo {
    pub dir: PathBuf,
}

impl Repo {
    pub fn init(dir: PathBuf) -> Self {
        fs::create_dir_all(&dir).unwrap();
        let repo = Self { dir };
        repo.git(&["init", "--quiet", "--initial-branch=main"]);
        repo.git(&["config", "user.name", "tester"]);
        repo.git(&["config", "user.email", "tester@example.invalid"]);
        // What a server reads: the same objects and refs, so that a commit is a push, with `main` as the default branch.
        let origin = Self { dir: repo.dir.with_extension("git") };
        origin.write("HEAD", "ref: refs/heads/main\n");
        for shared in ["objects", "refs", "packed-refs"] {
            origin.link(shared, repo.dir.join(".git").join(shared));
        }
        repo
    }

    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
        // Fixed dates give the same SHAs in every run.
        git.envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "2027-01-01T00:00:00Z")));
        let output = git.current_dir(&self.dir).args(args).output().unwrap();
        assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.dir.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) -> &Self {
        std::os::unix::fs::symlink(target, self.dir.join(path)).unwrap();
        self
    }

    /// Commits all that has been written, and returns the SHA.
    pub fn commit(&self, message: &str) -> String {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message", message]);
        self.head()
    }

    pub fn push(&self, path: &str, content: &str) -> String {
        self.write(path, content).commit(&format!("Edit {path}"))
    }

    pub fn head(&self) -> String {
        self.git(&["rev-parse", "HEAD"])
    }

    /// Commits to `main` and leaves the current branch where it is.
    pub fn on_main(&self, edit: impl FnOnce(&Self) -> &Self) {
        let main = Self { dir: self.dir.with_file_name("main-worktree") };
        self.git(&["worktree", "add", "--quiet", main.dir.to_str().unwrap(), "main"]);
        edit(&main).commit("Move main on");
        self.git(&["worktree", "remove", "--force", main.dir.to_str().unwrap()]);
    }

    /// Commits to `main` and puts the current branch on top of that.
    pub fn under_branch(&self, edit: impl FnOnce(&Self) -> &Self) {
        self.on_main(edit);
        self.git(&["rebase", "--quiet", "main"]);
    }

    /// Makes `main` and `feature` two commits of another repository.
    pub fn import(&self, from: &Path, base: &str, head: &str) {
        let sha = |name| Self { dir: from.to_owned() }.git(&["rev-parse", "--verify", name]);
        let (base, head) = (sha(base), sha(head));
        self.git(&[
            "fetch",
            "--quiet",
            "--no-tags",
            from.to_str().unwrap(),
            &format!("+{base}:refs/heads/main"),
            &head,
        ]);
        self.git(&["reset", "--quiet", "--hard", &head]);
    }

    pub fn set_policy(&self, policy: &str) {
        self.on_main(|main| main.write("brake1.toml", policy));
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.dir.with_extension("git").display())
    }
}
