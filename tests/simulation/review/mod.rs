//! Throws random pushes, rulings, stops, restarts and repeated messages at the real rules, on a virtual clock.

mod oracle;
mod world;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner, contextualize_config},
};

use self::world::{Ending, Step, World};

fn step() -> impl Strategy<Value = Step> {
    let pick = || 0..64_usize;
    let ending = prop_oneof![
        12 => Just(Ending::Clean),
        3 => Just(Ending::Finding),
        1 => Just(Ending::MissingAxis),
        1 => Just(Ending::Crash),
        1 => Just(Ending::SpendLimit),
        1 => Just(Ending::TurnedAway),
    ];
    prop_oneof![
        30 => Just(Step::Read),
        30 => pick().prop_map(Step::Claim),
        24 => (pick(), ending).prop_map(|(job, ending)| Step::Finish(job, ending)),
        10 => (pick(), pick()).prop_map(|(kind, finding)| Step::Move(kind, finding)),
        6 => (0..3_u64).prop_map(Step::Wait),
        4 => pick().prop_map(Step::Repeat),
        3 => (0..6_u8, 0..3_u8).prop_map(|(head, tree)| Step::Push(head, tree)),
        1 => pick().prop_map(Step::EditPolicy),
        3 => Just(Step::Silence),
        1 => Just(Step::Restart),
    ]
}

#[test]
fn no_false_pass_no_finding_vanishes_and_no_review_is_stuck() {
    // PROPTEST_CASES and PROPTEST_RNG_SEED ask for a longer or another run.
    let quick = Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let config = contextualize_config(quick);
    let seen = std::cell::RefCell::new(std::collections::BTreeSet::new());
    let result =
        TestRunner::new(config).run(&(0..64_usize, prop::collection::vec(step(), 50..400)), |(policy, steps)| {
            let mut world = World::new(policy);
            steps.into_iter().for_each(|step| world.take(step));
            world.recover();
            world.report_late();
            world.recover();
            seen.borrow_mut().append(&mut world.oracle.seen);
            Ok(())
        });
    result.unwrap();
    // A run that never gets to these would check nothing.
    let reached =
        ["capped pass", "clean pass", "escalation", "override", "repeat", "superseded round", "withdrawn pass"];
    assert_eq!(Vec::from_iter(seen.into_inner()), reached);
}
