//! One branch as its forge has it: plain, or in a pull request with CI and comments.

use std::{ops::Range, sync::Arc};

use brake1_common::{
    ids::{Digest, Sha},
    instrument::Baseline,
};
use brake1_scheduler::{
    config::PoolList,
    rules::{
        reads::{
            Audit, Bookmark, MadeFrom, Plan, PlanRequest, Position, Pull, PullId, Read, Seen, Subject, Terms, Wants,
            Work,
        },
        review::{CiCheck, CiState, Comment, CommentCommand, Move, News, Reading},
    },
};

use crate::sha;

/// The change has this many lines. A prompt ends in those that it shows, after a bar.
pub const LINES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Branch,
    Pull,
    /// The author of a pull request from a fork has no write access.
    Fork,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commenter {
    Opener,
    Maintainer,
    BotWithWriteAccess,
    Outsider,
}

pub struct Forge {
    pub origin: Origin,
    /// The number of the branch's latest pull request.
    pub number: u64,
    pub is_open: bool,
    pub is_draft: bool,
    pub head: Sha,
    pub tree: Sha,
    /// The policy's number is read as a set of switches.
    pub policy: usize,
    pub ci: CiState,
    /// A comment without a move is `/brake1 review`.
    pub comments: Vec<(u64, Commenter, Option<Move>)>,
}

impl Forge {
    pub fn new(origin: Origin, policy: usize) -> Self {
        let (head, tree) = (sha(0), sha(0));
        Self {
            origin,
            number: 1,
            is_open: true,
            is_draft: false,
            head,
            tree,
            policy,
            ci: CiState::Passed,
            comments: Vec::new(),
        }
    }

    pub fn subject(&self) -> Subject {
        let pull = (self.origin != Origin::Branch).then_some(PullId { repo: 1, number: self.number });
        Subject { repo: "repo".into(), branch: "feature".into(), target: "main".into(), pull }
    }

    pub fn position(&self) -> Position {
        let pull = self.subject().pull.map(|_| Pull {
            repo_name: "org/repo".into(),
            url: "repo".into(),
            target: "main".into(),
            source: "feature".into(),
            own_branch: None,
            author: "opener".into(),
            may_write: self.origin == Origin::Pull,
            draft: self.is_draft,
            labels: Vec::new(),
            below: None,
            author_id: None,
            description: Digest::of([""]),
            text: "".into(),
            has_comments: true,
            activity: None,
        });
        let baseline = Baseline { head: self.head.clone(), base: sha(999) };
        Position { baseline, tree: self.tree.clone(), tip: sha(self.policy), pull }
    }

    pub fn read(&self, read: &Read) -> Reading {
        let seen = match &read.wants {
            _ if !self.is_open || read.subject != self.subject() => return Seen::Gone { is_merged: false }.into(),
            Wants::Plan(request) => Seen::Planned(Arc::new(self.plan(request))),
            _ => Seen::At(self.position()),
        };
        if self.origin == Origin::Branch {
            return seen.into();
        }
        // All comments are listed every time, as a read after a crash would list some of them.
        let comments = self.comments.iter().map(|(id, by, made)| Comment {
            id: *id,
            login: format!("{by:?}"),
            is_bot: *by == Commenter::BotWithWriteAccess,
            is_by_author_bot: false,
            is_by_opener: *by == Commenter::Opener,
            may_write: *by != Commenter::Outsider && (*by != Commenter::Opener || self.origin == Origin::Pull),
            commands: vec![Ok(made.clone().map_or(CommentCommand::Review, CommentCommand::Move))],
        });
        let bookmark = Bookmark { last_comment: self.comments.last().map_or(0, |last| last.0), ..Bookmark::default() };
        let checks = read.wants_ci.then(|| vec![CiCheck { name: "tests".into(), state: self.ci, changed_at: None }]);
        Reading { seen, news: News { checks, comments: Some((bookmark, comments.collect())), ..News::default() } }
    }

    fn plan(&self, asked @ PlanRequest { earlier, sizing, .. }: &PlanRequest) -> Plan {
        let switch = |bit: usize| self.policy >> bit & 1 == 1;
        let rulings: Vec<_> = earlier.iter().map(|finding| (finding.id, finding.decision())).collect();
        let question = format!("{} {} {} {rulings:?}", switch(0), switch(6), self.head);
        let evaluators = 3 + usize::from(switch(1));
        let of_part = |lines: &Range<usize>| {
            let prompt = format!("{question}|{}", String::from_iter(lines.clone().map(|line| line.to_string())));
            brake1_testing::plan(self.position(), asked, prompt, &["defects", "rules"], evaluators)
        };
        let panel = |lines: &Range<usize>| match of_part(lines).work {
            Work::Audit(mut audit) => audit.panels.remove(0),
            _ => unreachable!(),
        };
        let halves = |Range { start, end }: Range<usize>| vec![start..start.midpoint(end), start.midpoint(end)..end];

        let (mut parts, mut divided) =
            (if switch(6) { halves(0..LINES) } else { Vec::from_iter(Some(0..LINES)) }, Vec::new());
        for division in &sizing.divisions {
            for lines in std::mem::take(&mut parts) {
                if lines.len() == 1 || division.kept.contains(&panel(&lines).instrument) {
                    parts.push(lines);
                } else {
                    divided.push(panel(&lines));
                    parts.extend(halves(lines));
                }
            }
        }
        let made_from = Some(MadeFrom { since: None, sizing: sizing.clone(), unshown: Digest::of([""]) });
        let max_rounds = (switch(2) && switch(3)).then_some(1 + usize::from(switch(4)));
        Plan {
            terms: Terms {
                max_rounds,
                hold_on_rejections: switch(5),
                strict_rounds: switch(7).then_some(1),
                escalate_after: (switch(8) && switch(1)).then_some(2),
                pool: if switch(9) {
                    serde_json::from_str(r#"["default", "second"]"#).unwrap()
                } else {
                    PoolList::default()
                },
                ..Terms::default()
            },
            work: Work::Audit(Audit { evaluators, panels: parts.iter().map(panel).collect(), divided, made_from }),
            // The comparison is the planner's, so this one agrees to whatever round the rules offer on the same tree.
            carries: asked
                .carriable
                .as_ref()
                .filter(|round| round.tree == self.tree && round.baseline.head != self.head)
                .map(|round| round.round),
            instruments: parts.iter().flat_map(|lines| of_part(lines).instruments).collect(),
            ..of_part(&parts[0])
        }
    }
}
