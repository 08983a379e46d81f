//! How a command starts a background process, and how commands and that process reach each other: through a folder
//! beside the store, which is there only while the process runs, or until its failure has been told.
//!
//! Files and their locks work in an agent's sandbox, where a socket or another process's id may not.

use std::{
    fs::{self, File},
    io::{self, BufRead as _, BufReader, Seek as _, SeekFrom, Write as _},
    os::{
        fd::{AsFd as _, RawFd},
        unix::process::CommandExt as _,
    },
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    time::Duration,
};

use anyhow::Context as _;
use brake1_common::ids::ReviewId;
use brake1_scheduler::{
    rules::review::{Actor, Move},
    view::Status,
};
use brake1_worker::supervisor::own_binary;
use nix::unistd::{close, dup2_stdin, dup2_stdout, setsid};
use serde::{Deserialize, Serialize};

use super::background::Order;
use crate::dirs::{LockedDir, create_private};

const FOLDER: &str = "background";
const REVIEW: &str = "review";
const ORDER: &str = "order";
/// The process appends its news to this file, and has it locked for as long as it lives.
const NEWS: &str = "news";
const LOG: &str = "log";
/// The command that started the process has this file locked for as long as it lives.
const CALLER: &str = "caller";
const INTERRUPT: &str = "interrupt";
const DETACH: &str = "__detach";
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const SLOW_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    /// The jobs have started, and `--no-wait` has asked to hear of that.
    Started(Box<Status>),
    Interrupted,
    Ended(Box<Status>),
    Failed(String),
}

/// An interrupt may come with the `stop` that is its reason.
pub type Interrupt = Option<(Move, Actor)>;

fn is_locked(file: &File) -> bool {
    file.try_lock_shared().map(|()| file.unlock()).is_err()
}

fn command() -> io::Result<Command> {
    let mut command = Command::new(own_binary()?);
    command.arg0("brake1");
    Ok(command)
}

/// A background process, as a command sees it.
pub struct Background {
    folder: PathBuf,
    news: BufReader<File>,
    line: String,
    log: File,
    _caller: Option<File>,
}

impl Background {
    /// The process takes over the lock on the store, so that no other command can come between.
    pub fn start(home: LockedDir, order: &Order) -> anyhow::Result<Self> {
        let folder = home.path.join(FOLDER);
        let locked = |name| {
            let file = File::create(folder.join(name))?;
            file.lock().map(|()| file)
        };
        let start = || {
            fs::remove_dir_all(&folder).ok();
            create_private(&folder)?;
            fs::write(folder.join(ORDER), serde_json::to_vec(order)?)?;
            let (caller, news, log) = (locked(CALLER)?, locked(NEWS)?, File::create(folder.join(LOG))?);
            fs::write(folder.join(REVIEW), order.review.as_str())?;
            let background = Self { _caller: Some(caller), ..Self::open(&home.path)? };
            command()?.arg(DETACH).arg(&folder).stdin(home.lock).stdout(news).stderr(log).status()?;
            anyhow::Ok(background)
        };
        start().context("cannot start the background process")
    }

    fn open(home: &Path) -> io::Result<Self> {
        let folder = home.join(FOLDER);
        let (news, log) = (BufReader::new(File::open(folder.join(NEWS))?), File::open(folder.join(LOG))?);
        Ok(Self { folder, news, line: String::new(), log, _caller: None })
    }

    /// The process that has this store, with the review that it runs. Only its news from now on is heard.
    pub fn running_in(home: &Path) -> Option<(Self, ReviewId)> {
        let mut background = Self::open(home).ok().filter(|own| is_locked(own.news.get_ref()))?;
        background.news.seek(SeekFrom::End(0)).ok()?;
        let review = fs::read_to_string(background.folder.join(REVIEW)).ok()?.parse().ok()?;
        Some((background, review))
    }

    /// How the last process in this store failed, if it did and no command was there to tell.
    pub async fn untold_failure(home: &LockedDir) -> Option<String> {
        let mut last = Self::open(&home.path).ok()?;
        while let Some(news) = last.next().await {
            if let News::Failed(why) = news {
                return Some(why);
            }
        }
        Some("it was killed, or crashed".into())
    }

    /// None once the process has gone. News that another version of brake1 has written is passed over.
    pub async fn next(&mut self) -> Option<News> {
        loop {
            let is_alive = is_locked(self.news.get_ref());
            self.news.read_line(&mut self.line).ok()?;
            if !self.line.ends_with('\n') {
                is_alive.then_some(())?;
                tokio::time::sleep(POLL_INTERVAL).await;
            } else if let Ok(news) = serde_json::from_str(&std::mem::take(&mut self.line)) {
                return Some(news);
            }
        }
    }

    pub async fn end(&mut self) {
        while self.next().await.is_some() {}
    }

    /// A process whose command has ended will end too, once its jobs have.
    pub fn has_caller(&self) -> bool {
        File::open(self.folder.join(CALLER)).is_ok_and(|caller| is_locked(&caller))
    }

    pub fn relay_log(&mut self) {
        io::copy(&mut self.log, &mut io::stderr()).ok();
    }

    /// This fails only if the process is ending anyway.
    pub fn interrupt(&self, interrupt: &Interrupt) {
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            serde_json::to_writer(&mut draft, interrupt)?;
            anyhow::Ok(draft.persist(self.folder.join(INTERRUPT))?)
        };
        write().ok();
    }
}

/// `main` must call this first. The process in between ends at once, so that the background process is in neither the
/// session nor the tree of a command that is killed, and keeps none of its pipes open.
pub fn detach_if_asked() -> Option<ExitCode> {
    let [_, argument, folder] = &Vec::from_iter(std::env::args_os())[..] else { return None };
    (argument == DETACH).then(|| {
        let open = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
        let open = Vec::from_iter(open.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok()));
        open.into_iter().filter(|descriptor| *descriptor > 2).for_each(|descriptor| _ = close(descriptor));
        let started = setsid().map_err(io::Error::from).and_then(|_| command()?.arg("background").arg(folder).spawn());
        started.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS)
    })
}

/// The commands, as a background process sees them.
pub struct Callers {
    folder: PathBuf,
    news: File,
    caller: File,
}

impl Callers {
    /// Takes the two locked files out of the standard streams, where a child could inherit them.
    pub fn connect(folder: PathBuf) -> anyhow::Result<(Self, LockedDir, Order)> {
        let (lock, news) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&nothing).and(dup2_stdout(&nothing))?;
        // A process that was started through /proc/self/exe is called "exe" in `top`.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_name(c"brake1")?;
        let home = LockedDir { path: folder.parent().unwrap_or(&folder).to_owned(), lock: lock.into() };
        let order = serde_json::from_slice(&fs::read(folder.join(ORDER))?)?;
        Ok((Self { caller: File::open(folder.join(CALLER))?, folder, news: news.into() }, home, order))
    }

    pub fn tell(&self, news: &News) {
        (&self.news).write_all(format!("{}\n", serde_json::json!(news)).as_bytes()).ok();
    }

    /// Ends once the command that started this process has.
    pub async fn have_left(&self) {
        while is_locked(&self.caller) {
            tokio::time::sleep(SLOW_POLL_INTERVAL).await;
        }
    }

    /// To remove the folder, as with the whole repository, is an interrupt too.
    pub async fn interrupt(&self) -> Interrupt {
        loop {
            match fs::read(self.folder.join(INTERRUPT)) {
                Ok(written) => return serde_json::from_slice(&written).unwrap_or_default(),
                Err(_) if !self.folder.exists() => return None,
                Err(_) => tokio::time::sleep(SLOW_POLL_INTERVAL).await,
            }
        }
    }

    /// The store is free by the time that a command hears the result.
    pub fn finish(self, home: LockedDir, result: anyhow::Result<Status>) {
        if result.is_ok() || is_locked(&self.caller) {
            fs::remove_dir_all(&self.folder).ok();
        }
        drop(home);
        self.tell(&result.map_or_else(|error| News::Failed(format!("{error:#}")), |status| News::Ended(status.into())));
    }
}
