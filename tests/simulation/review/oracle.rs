//! Keeps its own account of what was granted and reported, and compares every status with it.

use std::collections::{BTreeSet, HashMap, HashSet};

use brake1_common::{
    answer::{Raised, Severity},
    ids::{ClaimId, JobId, ReviewId, Sha},
    wire::{Claim, Grant, Task},
};
use brake1_scheduler::{
    config::Role,
    rules::{
        money::Account,
        reads::Seen,
        review::{CiState, EscalationCause, Move, MoveKind, Outcome, Reading, RecordedMove},
    },
    view::{JobPhase, Phase, Status},
};

use super::forge::{Commenter, Forge, LINES, Origin};

const FLOOR: usize = 3;

struct Verdict {
    round: u32,
    head: Sha,
    question: String,
    /// The digits of the lines that its part showed.
    lines: String,
    finding: Option<Raised>,
}

/// What a reading with a plan has told the review.
pub struct Planned {
    question: String,
    max_rounds: Option<usize>,
    holds_on_rejections: bool,
    strict_rounds: Option<usize>,
    is_ci_green: bool,
    is_draft: bool,
}

pub struct Oracle {
    /// The kinds of situation that came up.
    pub seen: BTreeSet<&'static str>,
    origin: Origin,
    /// The review of the branch's latest pull request.
    review: ReviewId,
    verdicts: Vec<Verdict>,
    started: HashMap<JobId, Claim>,
    /// What each run that can be resumed was asked.
    resumable: HashMap<ClaimId, String>,
    /// What each model has refused since a human or the policy last gave it another try.
    refused: HashSet<(String, String)>,
    /// A refusal that comes after its job was given up counts for nothing.
    pub given_up: HashSet<JobId>,
    last_read: HashMap<ReviewId, Sha>,
    /// The review answers for the first count of tokens, and the ledger for the second.
    tokens: [u64; 2],
    heads: Vec<Sha>,
    /// Who wrote each comment, and how many heads there had been by then.
    comments: Vec<(Commenter, usize)>,
    last_obeyed: usize,
    approved: Option<Sha>,
    overridden: HashSet<Sha>,
    /// The question of each round's last plan, before it closed.
    questions: HashMap<u32, String>,
    policies: HashSet<Sha>,
    shown: BTreeSet<String>,
    moves: usize,
    rounds: usize,
    /// A closed review shows neither a pass nor an escalation, so this is the last status of an open one.
    last_open: Option<Status>,
}

fn asked(Grant { round, baseline, task, .. }: &Grant) -> String {
    let task = match task {
        Task::Evaluate { slot, instrument } => format!("{slot} {}", instrument.prompt),
        Task::Recurrence { findings, .. } => findings[0].id.to_string(),
    };
    format!("{round} {baseline:?} {task}")
}

impl Planned {
    pub fn of(Reading { seen, news }: &Reading) -> Option<Self> {
        let Seen::Planned(plan) = seen else { return None };
        let is_ci_green = news.checks.as_ref().is_some_and(|checks| checks[0].state == CiState::Passed);
        let (max_rounds, holds_on_rejections) = (plan.terms.max_rounds, plan.terms.hold_on_rejections);
        Some(Self {
            question: plan.instruments[0].1.prompt.split('|').next()?.to_owned(),
            max_rounds,
            holds_on_rejections,
            strict_rounds: plan.terms.strict_rounds,
            is_ci_green,
            is_draft: plan.position.pull.as_ref().is_some_and(|pull| pull.draft),
        })
    }
}

impl Oracle {
    pub fn new(forge: &Forge) -> Self {
        let (seen, verdicts, started, resumable, last_read, tokens, comments, last_obeyed) = Default::default();
        let (approved, overridden, questions, shown, moves, rounds, last_open) = Default::default();
        let (origin, review, heads) = (forge.origin, forge.subject().review_id(), vec![forge.head.clone()]);
        Self {
            seen,
            origin,
            review,
            verdicts,
            started,
            resumable,
            refused: HashSet::new(),
            given_up: HashSet::new(),
            last_read,
            tokens,
            heads,
            comments,
            last_obeyed,
            approved,
            overridden,
            questions,
            policies: [forge.position().tip].into(),
            shown,
            moves,
            rounds,
            last_open,
        }
    }

    pub fn pushed(&mut self, head: &Sha) {
        self.heads.push(head.clone());
    }

    pub fn edited_policy(&mut self, tip: Sha) {
        self.policies.insert(tip);
        self.refused.clear();
    }

    pub fn read(&mut self, review: &ReviewId, head: &Sha) {
        self.last_read.insert(review.clone(), head.clone());
    }

    /// Returns the comment's id, and a reason by which its move can be told.
    pub fn commented(&mut self, by: Commenter) -> (u64, String) {
        self.comments.push((by, self.heads.len()));
        (self.comments.len() as u64, format!("comment {}", self.comments.len()))
    }

    pub fn bought_a_turn(&mut self, claim: &Claim, grant: &Grant) {
        self.resumable.insert(claim.id, asked(grant));
    }

    pub fn granted(&mut self, claim: &Claim, grant: &Grant, resumed: &[ClaimId]) {
        assert!(
            resumed.iter().all(|run| self.resumable.get(run) == Some(&asked(grant))),
            "a job goes on from another's turns"
        );
        self.seen.extend(resumed.first().map(|_| "resumed job"));
        let earlier = self.started.insert(claim.job.clone(), claim.clone());
        assert!(earlier.as_ref().is_none_or(|earlier| earlier == claim), "a job was started twice");
        let is_new_evaluator = earlier.is_none() && matches!(grant.task, Task::Evaluate { .. });
        let was_refused = self.refused.contains(&(grant.model.clone(), asked(grant)));
        assert!(!is_new_evaluator || !was_refused, "a model was asked again what it had refused");
        self.seen.extend(grant.model.starts_with("second").then_some("job on a second pool"));
        self.seen.extend(grant.model.starts_with("spare").then_some("job on a fallback"));
        let is_current = self.last_read.get(&claim.job.review) == Some(&grant.baseline.head);
        assert!(!is_new_evaluator || is_current, "a job was started for a head that has moved");
    }

    pub fn refused(&mut self, job: &JobId, grant: &Grant) {
        if job.review == self.review && !self.given_up.contains(job) {
            self.refused.insert((grant.model.clone(), asked(grant)));
        }
    }

    pub fn turned_away(&mut self, job: &JobId) {
        self.started.remove(job);
    }

    pub fn spent(&mut self, job: &JobId, tokens: u64) {
        self.tokens = [self.tokens[0] + if job.review == self.review { tokens } else { 0 }, self.tokens[1] + tokens];
    }

    pub fn verdict(&mut self, job: &JobId, grant: &Grant, prompt: &str, finding: Option<Raised>) {
        let (round, head) = (grant.round, grant.baseline.head.clone());
        let [question, lines] = <[&str; 2]>::from(prompt.split_once('|').unwrap()).map(str::to_owned);
        self.verdicts.extend((job.review == self.review).then_some(Verdict { round, head, question, lines, finding }));
    }

    /// `check` goes on to hold the heir to its predecessor's findings, tokens and escalation.
    pub fn inherited(&mut self, predecessor: &Status, heir: &Status) {
        (self.review, self.approved, self.overridden) = (heir.id.clone(), None, HashSet::new());
        assert_eq!((&heir.findings, &heir.moves), (&predecessor.findings, &predecessor.moves));
        self.seen.extend(predecessor.escalation.map(|_| "inherited escalation"));
        self.seen.extend(predecessor.pending.first().map(|_| "inherited finding"));
    }

    pub fn audit(&self, accounts: &[Account]) {
        let booked: u64 = accounts.iter().flat_map(|account| &account.lines).map(|line| line.usage.input).sum();
        assert_eq!(booked, self.tokens[1], "the ledger has every token once, whichever review it was for");
    }

    pub fn check(&mut self, status: Status, planned: Option<Planned>) {
        assert_eq!(status.usage.input, self.tokens[0], "every reported token is counted once");
        let new_moves = &status.moves[std::mem::replace(&mut self.moves, status.moves.len())..];
        new_moves.iter().for_each(|recorded| self.check_move(recorded));
        if std::mem::replace(&mut self.rounds, status.rounds.len()) < status.rounds.len() {
            self.check_readiness(&status, planned.as_ref());
        }
        self.check_findings(&status);
        if status.state == Phase::Closed {
            return;
        }

        let last = self.last_open.take();
        let was_passed = last
            .as_ref()
            .is_some_and(|last| last.state == Phase::Passed && (&last.id, &last.head) == (&status.id, &status.head));
        if status.state == Phase::Passed && !was_passed {
            self.check_pass(&status, planned.as_ref());
        }
        assert!(status.state != Phase::Passed || status.pending.is_empty(), "a pass stands over a finding that waits");
        let is_draft = status.reason.ends_with("is a draft");
        let has_jobs = status.has_job(JobPhase::Waiting) || status.has_job(JobPhase::Running);
        assert!(!has_jobs || !(status.stopped || is_draft), "a review that was stopped, or a draft, has jobs");
        // A cause that comes earlier in their order can hide another, which has then not ended.
        if last.and_then(|last| last.escalation).is_some_and(|was| status.escalation.is_none_or(|now| now > was)) {
            assert!(new_moves.iter().any(|recorded| recorded.role == Role::Human), "only a human ends an escalation");
        }

        let situations = [
            ("escalation", status.state == Phase::Escalated),
            ("failed CI", status.reason.starts_with("CI failed")),
            ("draft", is_draft),
            ("stop", status.stopped),
            ("group", status.findings.iter().any(|finding| !finding.also.is_empty())),
            ("long loop", status.escalation == Some(EscalationCause::LongLoop)),
            ("held rejection", status.escalation == Some(EscalationCause::StandingRejections)),
            ("overdue CI", status.escalation == Some(EscalationCause::CiOverdue)),
            ("passed fork", status.state == Phase::Passed && status.reverified && self.origin == Origin::Fork),
            ("too long", status.escalation == Some(EscalationCause::TooLong)),
            ("overturned rejection", status.findings.iter().any(|finding| finding.overturned_by.is_some())),
            ("refusal", status.escalation.is_some() && status.reason.contains("refus")),
            ("repeat", status.findings.iter().any(|finding| finding.repeats.is_some())),
            ("superseded round", status.rounds.iter().any(|round| round.outcome == Outcome::Superseded)),
            ("withdrawn pass", was_passed && status.state != Phase::Passed),
        ];
        self.seen.extend(situations.into_iter().filter(|(_, arose)| *arose).map(|(name, _)| name));
        self.last_open = Some(status);
    }

    fn check_move(&mut self, RecordedMove { made, role, baseline, .. }: &RecordedMove) {
        if let Some(number) = made.reason().and_then(|reason| reason.strip_prefix("comment ")?.parse::<usize>().ok()) {
            let (by, heads) = self.comments[number - 1];
            assert!(std::mem::replace(&mut self.last_obeyed, number) < number, "each comment is obeyed once, in order");
            assert_ne!(by, Commenter::Outsider, "an outsider's comment was obeyed");
            assert_eq!(*role == Role::Human, by == Commenter::Maintainer, "only a maintainer counts as a human");
            let could_see_it = self.heads[..heads].contains(&baseline.head);
            let is_on_head = matches!(made.kind(), MoveKind::Approve | MoveKind::Override);
            assert!(could_see_it || !is_on_head, "a comment let through a head that was pushed after it");
            self.seen.insert(if is_on_head { "comment on a head" } else { "comment" });
        }
        let is_an_authors = made.kind() <= MoveKind::Defer || made.kind() == MoveKind::Stop;
        assert!(*role == Role::Human || is_an_authors, "an author made a human's move");
        match made.kind() {
            MoveKind::Retry => self.refused.clear(),
            MoveKind::Approve => self.approved = Some(baseline.head.clone()),
            MoveKind::Override => drop(self.overridden.insert(baseline.head.clone())),
            _ => {}
        }
    }

    fn check_readiness(&self, status: &Status, planned: Option<&Planned>) {
        let is_green = planned.is_some_and(|planned| planned.is_ci_green || self.origin == Origin::Branch);
        assert!(is_green, "a review went on without a fresh plan and green CI");
        assert!(planned.is_some_and(|planned| !planned.is_draft), "a draft went on");
        let is_approved = self.approved.as_ref() == Some(&status.head);
        assert!(self.origin != Origin::Fork || is_approved, "a review went on at a fork's head that nobody approved");
    }

    fn check_pass(&mut self, status: &Status, planned: Option<&Planned>) {
        if !status.reverified && self.overridden.remove(&status.head) {
            self.seen.insert("override");
            return;
        }
        let Planned { question, max_rounds: cap, holds_on_rejections, strict_rounds, .. } =
            planned.expect("it passed with neither a last read nor an override");
        for rejected in status.findings.iter().filter(|finding| finding.is_declined()) {
            let covers = |made: &Move| made.kind() == MoveKind::Override || made.findings().contains(&rejected.id);
            let has_seen_it = status.moves.iter().any(|one| one.role == Role::Human && covers(&one.made));
            assert!(has_seen_it || !holds_on_rejections, "it passed over a rejection that no human has seen");
        }
        let is_lenient = |round: u32| {
            let earlier = status.rounds[..round as usize - 1].iter().filter(|round| round.outcome == Outcome::Findings);
            strict_rounds.is_some_and(|strict| earlier.count() >= strict)
        };
        for unruled in status.findings.iter().filter(|finding| finding.ruling.is_none()) {
            // What an earlier policy let pass is not brought back once a later round has read another head.
            let is_outdated = self.policies.len() > 1 && status.round_of(unruled).head != status.head;
            let is_waived = status.moves.iter().any(|one| one.made.kind() == MoveKind::Override);
            let may_pass = unruled.severity == Severity::Minor
                && unruled.repeats.is_none()
                && (is_lenient(unruled.round) || is_outdated);
            assert!(is_waived || may_pass, "it passed over a finding that has no ruling");
            self.seen.extend(unruled.passed_as_minor.then_some("pass with minor findings"));
        }
        let (mut head, mut question) = (&status.head, question.clone());
        if let Some(round) = status.carried_from.map(|number| &status.rounds[number as usize - 1]) {
            assert!(matches!(round.outcome, Outcome::Clean | Outcome::Findings), "an unfinished round was carried");
            assert!(
                status.findings.iter().all(|own| own.round <= round.number),
                "a pass was carried over a later finding"
            );
            self.check_readiness(status, planned);
            (head, question) = (&round.head, round.axes[0].bases[0].clone());
            self.seen.insert("carried pass");
        }
        if status.reverified {
            let is_clean = |round: u32| {
                let asked_the_same =
                    |verdict: &&Verdict| (verdict.round, &verdict.head, &verdict.question) == (round, head, &question);
                let verdicts: Vec<_> = self.verdicts.iter().filter(asked_the_same).collect();
                let has_floor =
                    |part: &&&Verdict| verdicts.iter().filter(|other| other.lines == part.lines).count() >= FLOOR;
                let seen: BTreeSet<_> = verdicts.iter().filter(has_floor).flat_map(|part| part.lines.chars()).collect();
                let mut raised = verdicts.iter().filter_map(|verdict| verdict.finding.as_ref());
                seen.len() == LINES && raised.all(|raised| raised.severity == Severity::Minor && is_lenient(round))
            };
            let mut live_rounds = status.rounds.iter().filter(|round| round.outcome != Outcome::Superseded);
            assert!(live_rounds.any(|round| is_clean(round.number)), "it passed without a clean floor on every line");
            self.seen.insert(if status.rounds.iter().all(|round| round.parts > 1) {
                "pass in parts"
            } else {
                "clean pass"
            });
        } else {
            let with_findings = status.rounds.iter().filter(|round| round.outcome == Outcome::Findings).count();
            assert!(cap.is_some_and(|cap| with_findings >= cap), "it passed unverified with no spent cap");
            self.check_readiness(status, planned);
            self.seen.insert("capped pass");
        }
    }

    fn check_findings(&mut self, status: &Status) {
        let shown: BTreeSet<String> = status.findings.iter().flat_map(|finding| finding.reasons.clone()).collect();
        let reasons: usize = status.findings.iter().map(|finding| finding.reasons.len()).sum();
        assert_eq!(reasons, shown.len(), "a repeated report was taken twice");
        assert!(shown.is_superset(&self.shown), "a finding that was shown has vanished");
        let is_shown = |raised: &Raised| {
            status.findings.iter().any(|finding| {
                let has_place = finding.places().iter().any(|place| place.line == raised.line);
                finding.reasons.contains(&raised.reason) && has_place && finding.severity <= raised.severity
            })
        };
        // A round shows its axes once it has closed and its findings are checked.
        for round in status.rounds.iter().filter(|round| !round.axes.is_empty()) {
            let question = self
                .questions
                .entry(round.number)
                .or_insert_with(|| round.axes[0].bases.first().cloned().unwrap_or_default());
            let counted =
                self.verdicts.iter().filter(|verdict| verdict.round == round.number && verdict.question == *question);
            for finding in counted.filter_map(|verdict| verdict.finding.as_ref()) {
                assert!(is_shown(finding), "a reason, place or severity of a closed round is not shown");
            }
        }
        // With another policy, a verdict in hand may be on a question that is no longer asked.
        if let Some(round) =
            status.rounds.last().filter(|round| round.outcome == Outcome::Short && self.policies.len() == 1)
        {
            let in_hand = self.verdicts.iter().filter(|verdict| verdict.round == round.number);
            for finding in in_hand.filter_map(|verdict| verdict.finding.as_ref()) {
                assert!(is_shown(finding), "a human is to decide without seeing a finding in hand");
                self.seen.insert("finding of a short round");
            }
        }
        self.shown = shown;
    }
}
