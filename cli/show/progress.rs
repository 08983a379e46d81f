//! What a review is doing, on standard error: a live line for each slot on a terminal, and otherwise only the news.

use std::{collections::BTreeMap, time::Duration};

use brake1_common::text::visible;
use brake1_scheduler::view::{JobPhase, JobStatus, Phase, Status};
use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use jiff::Timestamp;

use super::{local_time, print_aside, status::job_state, thousands};

const SPIN: Duration = Duration::from_millis(100);

pub struct Progress {
    display: MultiProgress,
    lines: Vec<ProgressBar>,
    /// A job that had ended by this time is not news.
    since: Timestamp,
    /// For each job, whether its stop has been told.
    told: Vec<bool>,
    told_pause: Option<String>,
}

impl Progress {
    pub fn after(since: Timestamp) -> Self {
        Self { display: MultiProgress::new(), lines: Vec::new(), since, told: Vec::new(), told_pause: None }
    }

    pub fn tell_stops(&mut self, status: &Status) {
        self.told.resize(status.jobs.len(), false);
        for (job, told) in status.jobs.iter().zip(&mut self.told) {
            if job.stop.is_some() && job.ended_at > Some(self.since) && !std::mem::replace(told, true) {
                self.display.suspend(|| print_aside(&format!("{}: {}", job.name(), job_state(job))));
            }
        }
    }

    pub fn show(&mut self, status: &Status) {
        self.tell_stops(status);
        let until = status.resume_at.map(|at| format!("waiting until {}: ", local_time(at))).unwrap_or_default();
        let headline = visible(&format!("{until}{}", status.reason));
        if self.display.is_hidden() {
            if matches!(status.state, Phase::Paused | Phase::WaitingCi) && self.told_pause.as_ref() != Some(&headline) {
                print_aside(self.told_pause.insert(headline));
            }
            return;
        }

        // Each slot shows its latest job.
        let round = status.jobs.last().map_or(0, |job| job.round);
        let slots: BTreeMap<_, _> = status
            .jobs
            .iter()
            .filter(|job| job.round == round)
            .map(|job| (job.slot.unwrap_or(u32::MAX), job))
            .collect();
        let cost = status.usage.cost();
        let headline = (style(format!("{headline} ({cost} so far)")).bold().for_stderr().to_string(), false);
        self.draw([headline].into_iter().chain(slots.into_values().map(slot_line)).collect());
    }

    fn draw(&mut self, lines: Vec<(String, bool)>) {
        self.lines.drain(lines.len().min(self.lines.len())..).for_each(|line| line.finish_and_clear());
        self.lines.resize_with(lines.len(), || self.display.add(ProgressBar::new_spinner()));
        for (line, (text, is_running)) in self.lines.iter().zip(lines) {
            let template = if is_running { "  {spinner:.cyan} {wide_msg}" } else { "{wide_msg}" };
            line.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner()));
            line.set_message(text);
            line.enable_steady_tick(SPIN);
        }
    }
}

/// The text, and whether it goes behind a spinner.
fn slot_line(job: &JobStatus) -> (String, bool) {
    let spend = job.usage.map(|spend| format!("  {} tokens, {}", thousands(spend.tokens()), spend.cost()));
    let text = format!("{}  {}{}", job.name(), job_state(job), style(spend.unwrap_or_default()).dim().for_stderr());
    let mark = match job.state {
        JobPhase::Running => return (text, true),
        JobPhase::Verdict => style("✓").green(),
        JobPhase::Stopped => style("✗").red(),
        JobPhase::Waiting | JobPhase::Cancelled => style("·").dim(),
    };
    (format!("  {} {text}", mark.for_stderr()), false)
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.draw(Vec::new());
    }
}
