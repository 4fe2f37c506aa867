//! Random programs against a sequential model.

use crate::{alone, every_route, random_program, setting};
use farside_tests::Run;

#[test]
fn random_programs_agree_with_their_model_on_every_route() {
    let (random, seconds) = (random_program("-O2"), setting("ABUSE_SECONDS", 1));
    let _alone = alone();
    for (route, seed) in every_route().zip(setting("ABUSE_SEED", 1) * 100..) {
        let mut job = random.on(3 + seed as usize % 2);
        job.envs(route).args([seed, seconds].map(|number| number.to_string()));
        assert_eq!(job.run_within(seconds + 120).succeeds().stdout.matches(" rounds").count(), 3);
    }
}
