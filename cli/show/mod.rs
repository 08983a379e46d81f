//! Terminal output. Whatever a change, a model or a server wrote goes through `visible`, so it stays text.

mod csv;
mod diagnoses;
mod findings;
mod next;
mod pools;
mod preview;
mod progress;
mod report;
mod status;
mod table;
mod transcripts;

use std::io::{self, Write as _};

use brake1_common::text::{join, name_of, visible};
use brake1_scheduler::http::ErrorBody;
use console::{Term, style};
use serde::Serialize;

pub use self::{
    csv::csv,
    diagnoses::diagnoses,
    next::Invocation,
    pools::overview,
    preview::{dry_run, policy},
    progress::Progress,
    report::report,
    status::{Detail, list, status},
    transcripts::transcripts,
};
use crate::args::Global;

/// A reader that has seen enough, such as `head`, is no failure.
fn print(text: &str) -> io::Result<()> {
    match io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

fn print_aside(text: &str) {
    writeln!(io::stderr(), "{text}").ok();
}

pub fn result<T: Serialize>(global: &Global, value: &T, describe: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
    if !global.is_quiet {
        print(&if global.json { serde_json::to_string_pretty(value)? + "\n" } else { describe(value) })?;
    }
    Ok(())
}

/// The demo's story, which JSON leaves out.
pub fn narrate(json: bool, text: &str) {
    if !json {
        print(text).ok();
    }
}

pub fn error(message: &str) {
    print_aside(&format!("{} {}", style("error:").red().bold().for_stderr(), visible(message)));
}

pub fn error_json(message: &str) {
    print(&format!("{}\n", serde_json::json!(ErrorBody { error: message.to_owned() }))).ok();
}

pub fn warning(message: &str) {
    print_aside(&format!("{} {}", style("warning:").yellow().bold().for_stderr(), visible(message)));
}

/// A terminal gets text wrapped to its width. A pipe gets each paragraph whole, for programs to match.
fn wrapped(text: &str, first_indent: &str, further_indent: &str) -> String {
    const WIDEST: usize = 110;
    let width = Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| usize::from(columns).min(WIDEST));
    let layout = textwrap::Options::new(width).initial_indent(first_indent).subsequent_indent(further_indent);
    let layout =
        layout.word_splitter(textwrap::WordSplitter::NoHyphenation).word_separator(textwrap::WordSeparator::AsciiSpace);
    textwrap::fill(text, layout.wrap_algorithm(textwrap::WrapAlgorithm::FirstFit)) + "\n"
}

fn visible_lines(text: &str) -> String {
    join(text.lines().map(visible), "\n")
}

/// The name that a value has in JSON, as words.
fn in_words(value: impl Serialize) -> String {
    name_of(value).replace('_', " ")
}

fn thousands(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

fn local_time(time: jiff::Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}
