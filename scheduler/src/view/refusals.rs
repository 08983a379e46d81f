//! Why a command was refused, in words.

use crate::{
    config::policy::no_such_pool,
    rules::review::{HumanOnly, Refusal},
};

/// The start of a sentence that goes on with "needs a human".
pub fn human_only(what: HumanOnly) -> String {
    match what {
        HumanOnly::Move(kind) => format!("`{}`", kind.name()),
        HumanOnly::RuleOnRepeat(id) => format!("{id} repeats a settled finding, so a ruling on it"),
        HumanOnly::ChangeHumansRuling(id) => format!("a human has ruled on {id}, so changing that"),
        HumanOnly::Pause => "`pause`".into(),
        HumanOnly::Resume => "`resume`".into(),
    }
}

pub fn refusal(refusal: &Refusal) -> String {
    use Refusal::*;
    match refusal {
        Viewer => "a viewer's token can only read; use an author's or a human's".into(),
        NeedsHuman(what) => {
            format!("{} needs a human: use a human's token on a server, or add --as-human", human_only(*what))
        }
        NoSuchReview(id) => {
            format!("there is no review {id}; `brake1 list` shows those that exist, and `brake1 review` starts one")
        }
        NoSuchPool { pool, known } => no_such_pool(pool, known),
        NoSuchFinding(id) => format!("there is no finding {id}"),
        Malformed(why) => why.clone(),
        NoFindingNamed => "name at least one finding, such as F1".into(),
        NeedsReason(kind) => format!("`{}` needs a reason", kind.name()),
        ReasonTooLong => "the reason is over the limit of 16 KiB; shorten it".into(),
        Closed => "this review is closed, so it takes no more moves".into(),
        HeadHasMoved(head) => format!("the head is now {}; look at that first", head.short()),
        HeadMayHaveMoved(head) => format!("the head may have moved, and is now {head}"),
        Unchecked(id) => format!("{id} is still to be checked against earlier rulings, and takes a ruling after that"),
        Overturned { finding, by } => format!("{finding} was overturned when a human accepted {by}"),
        Joined { finding, to } => format!("{finding} is the same defect as {to}, and is ruled on as that"),
        PassedAsMinor(id) => format!("{id} is minor and blocks nothing, so it takes no ruling"),
        AlreadyRuled(id) => format!("{id} has that ruling already, and its reason stands"),
        Waived(id) => format!("a human has let {id} stand, so it takes no ruling"),
        RejectionIsFinal(id) => format!("{id} was rejected or deferred, and that is final"),
        AcceptedEarlier(id) => format!("{id} was accepted, and the review has moved on since"),
        NoRepeat(id) => format!("{id} is not escalated as a repeat"),
        Overtaken { by, kind } => {
            format!("{by} has said `{}` since your page was read; look at that first", kind.name())
        }
        NewFindings => "new findings have come since your page was read; look at those first".into(),
        BaseHasMoved => "the change has another base since your page was read; look at that first".into(),
        NewEscalation => {
            "the review has stopped for another reason since your page was read; look at that first".into()
        }
        PauseHasChanged => {
            "someone has paused or resumed that pool since your page was read; look at that first".into()
        }
        NothingToAccept => "no finding waits for your ruling".into(),
        NothingToRetry => "nothing has run out, so there is nothing to retry; `brake1 resume POOL` ends a pause".into(),
        NothingToStop => "this review is stopped already or not under way, so there is nothing to stop".into(),
        NothingToApprove => "this review does not wait for an approval".into(),
        ApplyForbidden => "the operator forbids applying rules, which cannot be approved away; use `override`".into(),
        AlreadyPassed => "this baseline has passed already".into(),
        NeverPassed => "this review has never passed, so nothing has escaped it".into(),
    }
}
