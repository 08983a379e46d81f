//! Throws random pushes, rulings, comments, CI results, stops, restarts and repeated messages at the real rules, on a virtual clock.

mod forge;
mod oracle;
mod people;
mod workers;
mod world;

use brake1_scheduler::{
    config::Role,
    rules::review::{CiState, MoveKind},
    view::{JobPhase, Phase},
};
use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner, contextualize_config},
};

use self::{
    forge::{Commenter, Origin},
    world::{Ending, Step, World},
};

fn step() -> impl Strategy<Value = Step> {
    let pick = || 0..64_usize;
    let ending = prop_oneof![
        12 => Just(Ending::Clean),
        3 => Just(Ending::Finding),
        2 => Just(Ending::MinorFinding),
        1 => Just(Ending::MissingAxis),
        1 => Just(Ending::Crash),
        1 => Just(Ending::SpendLimit),
        1 => Just(Ending::Resumable),
        1 => Just(Ending::TurnedAway),
        2 => Just(Ending::TooLong),
        1 => Just(Ending::Refusal),
    ];
    let commenter =
        select(&[Commenter::Opener, Commenter::Maintainer, Commenter::BotWithWriteAccess, Commenter::Outsider]);
    let ending_of_all = select(&[
        Ending::Clean,
        Ending::Finding,
        Ending::Finding,
        Ending::MinorFinding,
        Ending::Crash,
        Ending::Resumable,
        Ending::TooLong,
        Ending::Refusal,
    ]);
    prop_oneof![
        30 => Just(Step::Read),
        30 => pick().prop_map(Step::Claim),
        24 => (pick(), ending).prop_map(|(job, ending)| Step::Finish(job, ending)),
        3 => ending_of_all.prop_map(Step::WorkOff),
        10 => (pick(), pick()).prop_map(|(kind, finding)| Step::Move(kind, finding)),
        6 => (0..3_u64).prop_map(Step::Wait),
        4 => pick().prop_map(Step::Repeat),
        3 => (0..6_u8, 0..3_u8).prop_map(|(head, tree)| Step::Push(head, tree)),
        1 => (0..1024_usize).prop_map(Step::EditPolicy),
        6 => (commenter, pick(), pick()).prop_map(|(by, kind, finding)| Step::Comment(by, kind, finding)),
        2 => select(&[CiState::Passed, CiState::Passed, CiState::Failed, CiState::Pending]).prop_map(Step::Ci),
        3 => Just(Step::Hint),
        2 => Just(Step::Review),
        1 => select(&[true, false, false]).prop_map(Step::Draft),
        1 => prop_oneof![Just(Step::CloseOrReopen), Just(Step::Replace)],
        3 => Just(Step::Silence),
        1 => Just(Step::Restart),
    ]
}

#[test]
fn no_false_pass_no_finding_vanishes_and_no_review_is_stuck() {
    // PROPTEST_CASES and PROPTEST_RNG_SEED ask for a longer or another run.
    let quick = Config { cases: 160, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let config = contextualize_config(quick);
    let seen = std::cell::RefCell::new(std::collections::BTreeSet::new());
    let origin = select(&[Origin::Branch, Origin::Pull, Origin::Fork]);
    let runs = (origin, 0..1024_usize, prop::collection::vec(step(), 50..400));
    let result = TestRunner::new(config).run(&runs, |(origin, policy, steps)| {
        let mut world = World::new(origin, policy);
        steps.into_iter().for_each(|step| world.take(step));
        world.recover();
        world.report_late();
        world.recover();
        seen.borrow_mut().append(&mut world.oracle.seen);
        Ok(())
    });
    result.unwrap();
    // A run that never gets to these would check nothing.
    let reached = "capped pass, carried pass, clean pass, comment, comment on a head, draft, escalation, failed CI, \
                   finding of a short round, group, held rejection, inherited escalation, inherited finding, \
                   job on a fallback, job on a second pool, long loop, overdue CI, override, overturned rejection, \
                   pass in parts, pass with minor findings, passed fork, refusal, repeat, resumed job, stop, \
                   superseded round, too long, withdrawn pass";
    assert_eq!(Vec::from_iter(seen.into_inner()).join(", "), reached);
}

#[test]
fn review_that_closes_between_two_attempts_at_its_recurrence_check_leaves_no_timer_behind() {
    let mut world = World::new(Origin::Pull, 0);
    world.work_off(Ending::Finding);
    let findings = world.status().pending;
    assert!(world.make(MoveKind::Reject.with(findings, Some("no".into()), None).unwrap(), Role::Author));
    while world.status().jobs.iter().all(|job| job.slot.is_some() || job.round == 1) {
        [Step::Claim(0), Step::Finish(0, Ending::Finding), Step::Read].into_iter().for_each(|step| world.take(step));
    }
    world.work_off(Ending::Crash);
    let status = world.status();
    assert_eq!(status.jobs.last().map(|job| (job.slot, job.state)), Some((None, JobPhase::Stopped)));
    assert!(status.resume_at.is_some() && world.gate.next_deadline(world.now) == status.resume_at);

    [Step::CloseOrReopen, Step::Read, Step::Read].into_iter().for_each(|step| world.take(step));
    assert!(world.status().state == Phase::Closed && world.gate.review(&world.id()).is_none());
    assert_eq!(world.gate.next_deadline(world.now), None);
}
