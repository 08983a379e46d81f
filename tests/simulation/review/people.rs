//! Authors, humans and bystanders, who make any move at any time, directly or in a comment.

use brake1_common::ids::FindingId;
use brake1_scheduler::{
    config::Role,
    rules::{
        Command,
        review::{Actor, Move, MoveKind},
    },
    view::Status,
};

use super::{
    forge::{Commenter, Origin},
    world::{World, take},
};

fn pick_move(status: &Status, kind: usize, pick: usize, reason: String) -> Option<Move> {
    let findings = vec![take(&mut status.pending.clone(), pick).unwrap_or(FindingId(pick as u32 % 4))];
    let kind = match kind % 32 {
        0..10 => MoveKind::Accept,
        10..16 => MoveKind::Reject,
        16..20 => MoveKind::Defer,
        20..22 => MoveKind::Distinct,
        22..25 => MoveKind::Retry,
        25..29 => MoveKind::Approve,
        29 => MoveKind::Stop,
        30 => MoveKind::Review,
        _ => MoveKind::Override,
    };
    kind.with(findings, Some(reason), None)
}

impl World {
    pub fn make(&mut self, made: Move, role: Role) -> bool {
        self.apply(Command::Move(self.id(), made, Actor { name: "someone".into(), role })).is_ok()
    }

    pub fn make_a_move(&mut self, kind: usize, pick: usize) {
        let (status, role) = (self.status(), if kind < 32 { Role::Author } else { Role::Human });
        // Each reason is new, so that no ruling counts as a repeat of the one that stands.
        let Some(made) = pick_move(&status, kind, pick, self.now.to_string()) else { return };
        let is_offered = status.choices.iter().any(|choice| {
            choice.kind == made.kind()
                && choice.role <= role
                && made.findings().iter().all(|id| choice.findings.contains(id))
        });
        let is_made = self.make(made.clone(), role);
        assert_eq!(is_made, is_offered, "the choices are exactly the moves that can be made: {made:?} in {status:#?}");
        assert!(is_made || self.status().revision == status.revision, "a refused move changed something");
    }

    pub fn comment(&mut self, by: Commenter, kind: usize, pick: usize) {
        if self.forge.origin != Origin::Branch {
            let (id, reason) = self.oracle.commented(by);
            let made = pick_move(&self.status(), kind, pick, reason);
            self.forge.comments.push((id, by, made));
            self.hint();
        }
    }
}
